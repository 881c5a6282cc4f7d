"""Write a resolved config as a script that trains and tests it with Stable-Baselines3 alone."""
