# ACKTR with an LSTM on CartPole with its velocities hidden, a task that needs memory.
algo: acktr
env:
  id: CartPoleNoVel-v1
  n_envs: 8
  normalize: true
params:
  policy: MlpLstmPolicy
  n_steps: {pow2: [16, 64]}
  learning_rate: {log_uniform: [0.05, 0.5]}
  lr_schedule: {choice: [constant, linear]}
  kfac_clip: {log_uniform: [5e-4, 1e-2]}
  gamma: {near_one: [0.95, 0.995]}
  gae_lambda: {uniform: [0.8, 1.0]}
  ent_coef: {log_uniform: [1e-6, 0.03]}
  vf_coef: {uniform: [0.1, 1.0]}
  policy_kwargs:
    lstm_hidden_size: {choice: [16, 32]}
    activation_fn: {choice: [tanh, relu]}
    net_arch: {choice: {tiny: [32], small: [64]}}
budget: {trials: 30, timesteps: 80_000, trial_seconds: 900}
