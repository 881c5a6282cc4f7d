# The classic PPO2 set in Stable-Baselines 2's names, with an LSTM, on CartPole without velocities.
algo: ppo2
env:
  id: CartPoleNoVel-v1
  n_envs: 8
  normalize: true
params:
  policy: MlpLstmPolicy
  n_steps: {log_int: [16, 2048]}
  gamma: {near_one: [0.9, 0.9999]}
  learning_rate: {log_uniform: [1e-5, 1]}
  ent_coef: {log_uniform: [1e-8, 0.1]}
  noptepochs: {log_int: [1, 48]}
  cliprange: {uniform: [0.1, 0.4]}
  lam: {uniform: [0.8, 1]}
  nminibatches: 1
budget: {trials: 30, timesteps: 60_000, trial_seconds: 900}
