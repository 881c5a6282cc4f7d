# SAC with hindsight experience replay (HER), on a goal-reaching task with sparse rewards.
extends: sac
env: ReachGoal-v0
params:
  gamma: {near_one: [0.9, 0.99]}
  replay_buffer_class: HerReplayBuffer
  replay_buffer_kwargs:
    n_sampled_goal: {int: [1, 8]}
    goal_selection_strategy: {choice: [future, final, episode]}
budget: {timesteps: 6000}
