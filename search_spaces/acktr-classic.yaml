# The classic ACKTR set, with an LSTM, on CartPole without velocities.
algo: acktr
env:
  id: CartPoleNoVel-v1
  n_envs: 8
  normalize: true
params:
  policy: MlpLstmPolicy
  n_steps: {log_int: [2, 256]}
  learning_rate: {log_uniform: [1e-5, 1]}
  lr_schedule: {choice: [constant, linear, double_linear_con, middle_drop, double_middle_drop]}
  ent_coef: {log_uniform: [1e-8, 0.1]}
  gamma: {near_one: [0.9, 0.9999]}
  vf_coef: {uniform: [0, 1]}
budget: {trials: 30, timesteps: 60_000, trial_seconds: 900}
