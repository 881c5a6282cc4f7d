# ACKTR on CartPole.
algo: acktr
env:
  id: CartPole-v1
  n_envs: 8
params:
  n_steps: {pow2: [8, 64]}
  learning_rate: {log_uniform: [0.03, 0.5]}
  lr_schedule: {choice: [constant, linear, double_linear_con]}
  kfac_clip: {log_uniform: [3e-4, 1e-2]}
  gamma: {near_one: [0.95, 0.999]}
  gae_lambda: {uniform: [0.8, 1.0]}
  ent_coef: {log_uniform: [1e-6, 0.03]}
  vf_coef: {uniform: [0.1, 1.0]}
  policy_kwargs:
    activation_fn: {choice: [tanh, relu]}
    net_arch: {choice: {tiny: [64], narrow: [32, 32], small: [64, 64]}}
budget: {trials: 30, timesteps: 60_000}
