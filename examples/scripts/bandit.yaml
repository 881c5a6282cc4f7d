# A shell script that prints its metric.
command: ./bandit.sh --seed={seed} {args}
params:
  epsilon: {log_uniform: [0.001, 1]}
  step-size: {log_uniform: [0.001, 1]}
evaluation: {metric: reward, score: mean}
budget: {trials: 20}
confirm: {baseline: defaults}
