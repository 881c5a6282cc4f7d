# A2C on CartPole.
algo: a2c
env:
  id: CartPole-v1
  n_envs: 8
params:
  n_steps: {pow2: [4, 64]}
  learning_rate: {log_uniform: [1e-4, 1e-2]}
  lr_schedule: {choice: [constant, linear]}
  gamma: {near_one: [0.9, 0.999]}
  gae_lambda: {uniform: [0.8, 1]}
  ent_coef: {log_uniform: [1e-7, 0.03]}
  vf_coef: {uniform: [0.1, 1]}
  max_grad_norm: {log_uniform: [0.3, 5]}
  normalize_advantage: {choice: [false, true]}
  policy_kwargs:
    activation_fn: {choice: [tanh, relu]}
    net_arch: {choice: {tiny: [64], small: [64, 64], medium: [128, 128]}}
budget: {trials: 30, timesteps: 100_000}
