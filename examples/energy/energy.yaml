# Swing a pendulum up quickly, or with little energy. The price shapes training only: the reward that is scored
# is the env's own.
algo: sac
env:
  id: Pendulum-v1
  wrappers:
    - energy.py:Energy: {price: {log_uniform: [0.01, 10]}}
params:
  learning_rate: {log_uniform: [1e-3, 5e-3]}
  gamma: {near_one: [0.95, 0.99]}
  batch_size: 128
  policy_kwargs: {net_arch: [64, 64]}
evaluation:
  objectives: [reward, {info: energy, goal: minimize}]
  count: 5
budget: {trials: 20, timesteps: 10_000}
