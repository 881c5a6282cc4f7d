"""Envs that ship with tune. Importing this package registers them with Gymnasium."""

import gymnasium as gym

from tune.envs.hidden_velocity import register_hidden_velocity_envs

register_hidden_velocity_envs()
gym.register("Knapsack-v0", entry_point="tune.envs.knapsack:Knapsack")
gym.register("ReachGoal-v0", entry_point="tune.envs.reach_goal:ReachGoal", max_episode_steps=30)
