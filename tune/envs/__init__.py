"""Envs that ship with tune. Importing this package registers them with Gymnasium."""

from tune.envs.hidden_velocity import register_hidden_velocity_envs

register_hidden_velocity_envs()
