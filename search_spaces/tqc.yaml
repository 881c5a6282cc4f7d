# Truncated quantile critics (TQC) on Pendulum.
algo: tqc
env: Pendulum-v1
params:
  learning_rate: {log_uniform: [1e-4, 3e-3]}
  gamma: {near_one: [0.9, 0.999]}
  batch_size: {pow2: [64, 512]}
  buffer_size: 300_000
  learning_starts: 1000
  train_freq: {pow2: [1, 16]}
  gradient_steps: -1  # as many as the steps collected
  tau: {log_uniform: [0.002, 0.05]}
  top_quantiles_to_drop_per_net: {int: [0, 5]}
  policy_kwargs:
    net_arch: {choice: {small: [64, 64], medium: [128, 128], large: [256, 256]}}
    n_quantiles: {int: [15, 40]}
budget: {trials: 30, timesteps: 15_000}
