# CrossQ on Pendulum.
algo: crossq
env: Pendulum-v1
params:
  learning_rate: {log_uniform: [1e-4, 3e-3]}
  gamma: {near_one: [0.9, 0.999]}
  batch_size: {pow2: [64, 512]}
  buffer_size: 300_000
  learning_starts: 1000
  train_freq: {pow2: [1, 16]}
  gradient_steps: -1  # as many as the steps collected
  policy_delay: {int: [1, 3]}
  policy_kwargs:
    net_arch:
      choice:
        small: {pi: [64, 64], qf: [256, 256]}
        large: {pi: [256, 256], qf: [512, 512]}
budget: {trials: 30, timesteps: 15_000}
