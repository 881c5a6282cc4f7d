# PPO against ACKTR on CartPole: the algorithm is searched too, each with its own space.
algo: {choice: [ppo, acktr]}
env:
  id: CartPole-v1
  n_envs: 8
params:
  gamma: {near_one: [0.9, 0.999]}
  ent_coef: {log_uniform: [1e-7, 0.03]}
  lr_schedule: {choice: [constant, linear]}
params_by_algo:
  ppo:
    n_steps: {pow2: [16, 512]}
    batch_size: {pow2: [32, 512]}
    n_epochs: {int: [3, 20]}
    learning_rate: {log_uniform: [5e-5, 5e-3]}
    clip_range: {uniform: [0.1, 0.4]}
  acktr:
    n_steps: {pow2: [8, 64]}
    learning_rate: {log_uniform: [0.02, 1]}
    kfac_clip: {log_uniform: [1e-4, 1e-2]}
budget: {trials: 40, timesteps: 60_000}
