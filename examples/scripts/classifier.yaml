# A supervised-learning function that yields its metrics after each epoch.
function: classifier.py:train
params:
  learning_rate: {log_uniform: [1e-3, 3]}
  hidden: {pow2: [8, 128]}
  batch_size: {pow2: [16, 256]}
evaluation:
  metric: {name: val_loss, goal: minimize}
  score: last
  record: [val_accuracy]
budget: {trials: 20}
confirm: {baseline: defaults}
