# One config for three walk-forward folds, with a cap on how far a year falls from its peak.
# Each fold trains on some days and is scored on the next 500. The tests of all folds choose the config,
# so the holdout is the days after the last of them.
extends: trading.yaml

holdout_env: {kwargs: {days: [4750, 5999]}}
tasks:
  fold1:
    env: {kwargs: {days: [0, 3250]}}
    test_env: {kwargs: {days: [3250, 3750]}}
  fold2:
    env: {kwargs: {days: [500, 3750]}}
    test_env: {kwargs: {days: [3750, 4250]}}
  fold3:
    env: {kwargs: {days: [1000, 4250]}}
    test_env: {kwargs: {days: [4250, 4750]}}

evaluation:
  constraints: [{method: drawdown, max: 0.15}]
