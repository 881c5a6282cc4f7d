# PPO with an LSTM on CartPole with its velocities hidden, a task that needs memory.
algo: ppo_lstm
env:
  id: CartPoleNoVel-v1
  n_envs: 8
  normalize: true
params:
  n_steps: {pow2: [16, 128]}
  batch_size: {pow2: [64, 512]}
  n_epochs: {int: [4, 20]}
  learning_rate: {log_uniform: [3e-4, 1e-2]}
  lr_schedule: {choice: [constant, linear]}
  gamma: {near_one: [0.9, 0.999]}
  gae_lambda: {near_one: [0.7, 0.98]}
  clip_range: {uniform: [0.1, 0.4]}
  ent_coef: {log_uniform: [1e-7, 0.03]}
  max_grad_norm: {log_uniform: [0.3, 5]}
  policy_kwargs:
    ortho_init: false
    lstm_hidden_size: {choice: [16, 32, 64]}
    activation_fn: {choice: [tanh, relu]}
    net_arch: {choice: {small: [64], deep: [64, 64]}}
budget: {trials: 30, timesteps: 60_000, trial_seconds: 900}
