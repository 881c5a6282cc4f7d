# A CleanRL-style script, as it is. It needs `pip install tyro tensorboard`.
command: python ppo.py --seed {seed} --total-timesteps {timesteps} {args}
params:
  learning-rate: {log_uniform: [2e-4, 1e-2]}
  num-steps: {pow2: [32, 256]}
  gae-lambda: {near_one: [0.8, 0.99]}
  anneal-lr: {choice: [true, false]}
evaluation: {metric: charts/episodic_return}
budget: {trials: 12, timesteps: 30_000}
confirm: {baseline: defaults}
