"""The trainer for a study with `env`: Stable-Baselines3 on Gymnasium envs."""

from tune.trainers.sb3.trainer import SB3Trainer

TRAINER = SB3Trainer
