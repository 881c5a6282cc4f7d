# PPO with action masks, on a knapsack task where only the items that still fit may be chosen.
algo: ppo_mask
env:
  id: Knapsack-v0
  n_envs: 8
params:
  n_steps: {pow2: [16, 1024]}
  batch_size: {pow2: [32, 512]}
  n_epochs: {int: [3, 20]}
  learning_rate: {log_uniform: [5e-5, 5e-3]}
  lr_schedule: {choice: [constant, linear]}
  gamma: {near_one: [0.9, 0.999]}
  gae_lambda: {near_one: [0.8, 0.99]}
  clip_range: {uniform: [0.1, 0.4]}
  ent_coef: {log_uniform: [1e-7, 0.03]}
  max_grad_norm: {log_uniform: [0.3, 5]}
  policy_kwargs:
    activation_fn: {choice: [tanh, relu]}
    net_arch: {choice: {tiny: [64], small: [64, 64], medium: [128, 128]}}
budget: {trials: 30, timesteps: 40_000}
