# DQN on CartPole.
algo: dqn
env: CartPole-v1
params:
  learning_rate: {log_uniform: [1e-4, 5e-3]}
  gamma: {near_one: [0.9, 0.999]}
  batch_size: {pow2: [32, 256]}
  buffer_size: 100_000
  learning_starts: 1000
  train_freq: {pow2: [64, 256]}
  gradient_steps: {pow2: [16, 128]}
  target_update_interval: {log_int: [10, 2000]}
  exploration_fraction: {uniform: [0.05, 0.4]}
  exploration_final_eps: {uniform: [0.01, 0.1]}
  policy_kwargs:
    net_arch: {choice: {small: [64, 64], medium: [128, 128], large: [256, 256]}}
budget: {trials: 30, timesteps: 50_000}
