# One PPO config for CartPole, Acrobot and Pendulum.
algo: ppo
env:
  n_envs: 8
  normalize: true
tasks:  # each range runs from about a random policy's score to a good one
  cartpole: {env: CartPole-v1, range: [20, 500], budget: {timesteps: 40_000}}
  acrobot: {env: Acrobot-v1, range: [-500, -80]}
  pendulum: {env: Pendulum-v1, range: [-1200, -150], budget: {timesteps: 100_000}}
params:
  n_steps: {pow2: [32, 512]}
  batch_size: {pow2: [64, 512]}
  n_epochs: {int: [4, 16], step: 2}
  learning_rate: {log_uniform: [1e-4, 5e-3]}
  lr_schedule: {choice: [constant, linear]}
  gamma: {near_one: [0.9, 0.999]}
  gae_lambda: {near_one: [0.8, 0.99]}
  clip_range: {uniform: [0.1, 0.4]}
  ent_coef: {log_uniform: [1e-7, 0.03]}
  policy_kwargs:
    activation_fn: {choice: [tanh, relu]}
require: [batch_size <= n_steps * env.n_envs]
budget: {trials: 40, timesteps: 60_000}
evaluation: {episodes: 8}
confirm: {baseline: defaults}
