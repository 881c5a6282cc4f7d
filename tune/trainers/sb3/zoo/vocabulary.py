"""RL Zoo's names for what a study file also has."""

ZOO_ALGORITHMS = (
    "a2c",
    "ars",
    "crossq",
    "ddpg",
    "dqn",
    "ppo",
    "ppo_lstm",
    "qrdqn",
    "sac",
    "td3",
    "tqc",
    "trpo",
)
ATARI_WRAPPER = "stable_baselines3.common.atari_wrappers.AtariWrapper"
RESCALE_WRAPPER = {"gymnasium.wrappers.RescaleAction": {"min_action": -1.0, "max_action": 1.0}}

# Zoo's key, and its place in a study file. Any other key is an argument of the algorithm.
PLACES = {
    "env_kwargs": ("env", "kwargs"),
    "env_wrapper": ("env", "wrappers"),
    "vec_env_wrapper": ("env", "vec_wrappers"),
    "n_envs": ("env", "n_envs"),
    "normalize": ("env", "normalize"),
    "frame_stack": ("env", "frame_stack"),
    "callback": ("callbacks",),
    "n_timesteps": ("budget", "timesteps"),
}
# VecNormalize's argument, and its key under env.normalize.
NORMALIZE_KEYS = {
    "norm_obs": "obs",
    "norm_reward": "reward",
    "clip_obs": "clip_obs",
    "clip_reward": "clip_reward",
    "norm_obs_keys": "obs_keys",
    "epsilon": "epsilon",
}
# The arguments that Zoo evaluates as Python when they are strings.
PYTHON_KEYS = ("policy_kwargs", "replay_buffer_class", "replay_buffer_kwargs")
