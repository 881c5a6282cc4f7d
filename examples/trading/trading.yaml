# PPO-LSTM trading one asset, scored by its Sharpe ratio. The prices are generated: see make_prices.py.
algo: ppo_lstm
files: [prices.csv]

env:
  id: market.py:Market
  kwargs:
    prices: prices.csv
    split: train
    window: {pow2: [1, 32]}
  n_envs: 8
  normalize: {obs: false, reward: true}
test_env:
  kwargs: {split: test}
holdout_env:
  kwargs: {split: holdout}

params:
  n_steps: {pow2: [16, 128]}
  batch_size: 256
  n_epochs: {int: [2, 10]}
  learning_rate: {log_uniform: [2e-4, 5e-3]}
  gamma: {near_one: [0.5, 0.98]}
  ent_coef: {log_uniform: [1e-4, 0.03]}
  policy_kwargs:
    lstm_hidden_size: {choice: [8, 16, 32]}
    net_arch: [32]

budget: {trials: 20, timesteps: 30_000}
evaluation:
  count: 5
  episodes: 16
  metric: {method: sharpe_ratio}
