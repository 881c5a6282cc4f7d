# One config for three walk-forward folds, with a cap on how far a year falls from its peak.
# Each fold trains on some days, is scored on the next 750, and holds out the 750 after those.
extends: trading.yaml

tasks:
  fold1:
    env: {kwargs: {days: [0, 3000]}}
    test_env: {kwargs: {days: [3000, 3750]}}
    holdout_env: {kwargs: {days: [3750, 4500]}}
  fold2:
    env: {kwargs: {days: [750, 3750]}}
    test_env: {kwargs: {days: [3750, 4500]}}
    holdout_env: {kwargs: {days: [4500, 5250]}}
  fold3:
    env: {kwargs: {days: [1500, 4500]}}
    test_env: {kwargs: {days: [4500, 5250]}}
    holdout_env: {kwargs: {days: [5250, 5999]}}

evaluation:
  constraints: [{method: drawdown, max: 0.15}]
