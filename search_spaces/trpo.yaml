# TRPO on CartPole.
algo: trpo
env:
  id: CartPole-v1
  n_envs: 8
params:
  n_steps: {pow2: [32, 512]}
  batch_size: {pow2: [64, 512]}
  target_kl: {log_uniform: [0.003, 0.1]}
  cg_max_steps: {int: [5, 25]}
  n_critic_updates: {int: [5, 25]}
  learning_rate: {log_uniform: [1e-4, 1e-2]}  # the critic's
  gamma: {near_one: [0.9, 0.999]}
  gae_lambda: {near_one: [0.8, 0.99]}
  policy_kwargs:
    activation_fn: {choice: [tanh, relu]}
    net_arch: {choice: {small: [64, 64], medium: [128, 128]}}
budget: {trials: 30, timesteps: 60_000}
