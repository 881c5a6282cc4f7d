"""PPO for discrete actions, in one file and in the manner of CleanRL (https://github.com/vwxyzjn/cleanrl)."""

import time
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import torch
import tyro
from torch import nn
from torch.distributions import Categorical
from torch.utils.tensorboard import SummaryWriter


@dataclass
class Args:
    env_id: str = "CartPole-v1"
    seed: int = 1
    total_timesteps: int = 500_000
    learning_rate: float = 2.5e-4
    anneal_lr: bool = True
    """Lower the learning rate to 0 over the run."""
    num_envs: int = 8
    num_steps: int = 128
    """Steps of each env between updates."""
    num_minibatches: int = 4
    update_epochs: int = 4
    gamma: float = 0.99
    gae_lambda: float = 0.95
    clip_coef: float = 0.2
    ent_coef: float = 0.01
    vf_coef: float = 0.5
    max_grad_norm: float = 0.5


def network(inputs: int, outputs: int, last_gain: float) -> nn.Sequential:
    layers = [nn.Linear(inputs, 64), nn.Linear(64, 64), nn.Linear(64, outputs)]
    for layer, gain in zip(layers, [2**0.5, 2**0.5, last_gain], strict=True):
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(layers[0], nn.Tanh(), layers[1], nn.Tanh(), layers[2])


def main(args: Args) -> None:
    folder = f"runs/{args.env_id}__ppo__{args.seed}__{int(time.time())}"
    writer = SummaryWriter(folder)
    torch.manual_seed(args.seed)
    envs = gym.vector.SyncVectorEnv(
        [lambda: gym.make(args.env_id)] * args.num_envs, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP
    )
    inputs = envs.single_observation_space.shape[0]
    actor, critic = network(inputs, envs.single_action_space.n, 0.01), network(inputs, 1, 1.0)
    weights = [*actor.parameters(), *critic.parameters()]
    optimizer = torch.optim.Adam(weights, args.learning_rate, eps=1e-5)

    observation = torch.as_tensor(envs.reset(seed=args.seed)[0])
    running_returns = np.zeros(args.num_envs)
    global_step = 0
    while global_step < args.total_timesteps:
        if args.anneal_lr:
            optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - global_step / args.total_timesteps)

        # Collect a rollout.
        rollout = []
        for _ in range(args.num_steps):
            with torch.no_grad():
                policy = Categorical(logits=actor(observation), validate_args=False)
                action = policy.sample()
            following, reward, terminated, truncated, _ = envs.step(action.numpy())
            done = terminated | truncated
            outcome = torch.as_tensor(reward, dtype=torch.float32), torch.as_tensor(~done)
            rollout.append((observation, action, policy.log_prob(action), *outcome))
            observation = torch.as_tensor(following)
            global_step += args.num_envs
            running_returns += reward
            for episodic_return in running_returns[done]:
                writer.add_scalar("charts/episodic_return", episodic_return, global_step)
            running_returns[done] = 0
        observations, actions, log_probs, rewards, goes_on = map(torch.stack, zip(*rollout, strict=True))

        # Estimate the advantages.
        with torch.no_grad():
            values = critic(torch.cat([observations, observation[None]])).squeeze(-1)
        advantages = rewards + args.gamma * goes_on * values[1:] - values[:-1]
        for step in reversed(range(args.num_steps - 1)):
            advantages[step] += args.gamma * args.gae_lambda * goes_on[step] * advantages[step + 1]
        returns = advantages + values[:-1]

        # Update the networks.
        batch = [each.flatten(0, 1) for each in (observations, actions, log_probs, advantages, returns)]
        for _ in range(args.update_epochs):
            for rows in torch.randperm(len(batch[0])).chunk(args.num_minibatches):
                seen, taken, old_log_prob, advantage, target = (each[rows] for each in batch)
                policy = Categorical(logits=actor(seen), validate_args=False)
                ratio = (policy.log_prob(taken) - old_log_prob).exp()
                advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
                clipped = ratio.clamp(1 - args.clip_coef, 1 + args.clip_coef)
                policy_loss = -torch.min(ratio * advantage, clipped * advantage).mean()
                value_loss = 0.5 * (critic(seen).squeeze(-1) - target).square().mean()
                loss = policy_loss - args.ent_coef * policy.entropy().mean() + args.vf_coef * value_loss
                optimizer.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(weights, args.max_grad_norm)
                optimizer.step()
        writer.add_scalar("losses/value_loss", value_loss.item(), global_step)

    torch.save(actor.state_dict(), f"{folder}/actor.pt")
    envs.close()
    writer.close()


if __name__ == "__main__":
    main(tyro.cli(Args))
