# Augmented random search on CartPole.
algo: ars
env:
  id: CartPole-v1
  normalize: {obs: true, reward: false}
params:
  policy: LinearPolicy
  n_delta: {pow2: [2, 32]}
  n_top: {pow2: [1, 32]}  # lowered to n_delta where it is larger
  learning_rate: {log_uniform: [0.003, 0.3]}
  delta_std: {log_uniform: [0.01, 0.3]}
  zero_policy: {choice: [true, false]}
budget: {trials: 30, timesteps: 100_000}
