"""Write an agent's policy as one ONNX file, once it has acted as the agent does."""

import copy
import logging
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from tune.algorithms.masks import uses_masks
from tune.core.api_results import OnnxModel, OnnxValue
from tune.core.errors import TuneError
from tune.storage.folders.run_folder import write_atomically
from tune.trainers.sb3.agents.agent import Agent, chosen_episodes
from tune.trainers.sb3.agents.onnx_policy import OnnxPolicy, name_of
from tune.trainers.sb3.config import evaluation_env_of
from tune.trainers.sb3.envs.space_repair import Leaf, plan_repair
from tune.trainers.sb3.envs.vec_envs import frame_stack_of, make_lone_env
from tune.trainers.sb3.rescaling import NO_BOUND

OPSET = 18
CHECKED_STEPS = 200
# Rounding may tip a near tie between two discrete actions.
ALLOWED_DISAGREEMENT = 0.02
_NO_SDE = (
    "This agent was tested with gSDE's noise, which an ONNX file cannot carry. The file takes the likeliest "
    "actions: to see what they score, run `tune evaluate` with --set evaluation.deterministic=true."
)


def export_onnx(agent: Agent, path: Path, warn: Callable[[str], None]) -> OnnxModel:
    config = agent._config
    with (
        agent._code.running(),
        make_lone_env(evaluation_env_of(config), "test_env", vec_wrappers=True) as env,
    ):
        repair = agent._repair or plan_repair(env.observation_space, env.action_space, None)
        policy = OnnxPolicy(
            agent.model.policy,
            repair,
            repair.observation_space(env.observation_space),
            agent._statistics,
            frame_stack_of(config.env),
            agent._stacks_first,
            uses_masks(agent.model),
            agent._scale,
        )
        content = _traced(policy)
        session = open_session(content)
        _require_same_actions(agent, policy, session, env)
    if not agent.deterministic and getattr(agent.model, "use_sde", False):
        warn(_NO_SDE)
    elif not agent.deterministic:  # Only its likeliest actions could be compared with the agent's.
        policy.exploration = getattr(agent.model, "exploration_rate", 0.0)
        session = open_session(content := _traced(policy))
    write_atomically(path, content)
    return OnnxModel(str(path), _described(session.get_inputs()), _described(session.get_outputs()))


def _described(values: list[Any]) -> list[OnnxValue]:
    return [OnnxValue(value.name, value.type.removeprefix("tensor(")[:-1], value.shape) for value in values]


def open_session(model: bytes) -> Any:
    """An onnxruntime session that starts no thread and reports to nobody."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read on import
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _traced(policy: OnnxPolicy) -> bytes:
    device = policy.policy.device
    example = tuple(map(torch.from_numpy, policy.zeros(2).values()))  # torch would fix a batch of 1
    batch = torch.export.Dim("batch")
    # Checks of a distribution's arguments are branches on data, which cannot be traced.
    validating = torch.distributions.Distribution._validate_args
    torch.distributions.Distribution.set_default_validate_args(False)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists torchvision's absent operators
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program: Any = torch.onnx.export(
                policy.cpu().eval(),
                example,
                input_names=policy.input_names,
                output_names=policy.output_names,
                dynamic_shapes=(tuple({0: batch} for _ in example),),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise TuneError(f"torch cannot export this policy to ONNX: {cause}") from error
    finally:
        torch.distributions.Distribution.set_default_validate_args(validating)
        policy.to(device)
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    content: bytes = program.model_proto.SerializeToString()
    return content


def _require_same_actions(agent: Agent, policy: OnnxPolicy, session: Any, env: gym.Env) -> None:
    """A user's own policy may do what a trace does not see."""
    (episode,) = chosen_episodes(agent._config.evaluation, 1, None)
    observation = env.reset(seed=episode.seed, options=copy.deepcopy(episode.options))[0]
    inputs, repair = policy.zeros(1), policy.repair
    action_leaves = repair.action_leaves or [Leaf.of(env.action_space, [])]
    agent.reset()
    agreed = []
    for _ in range(CHECKED_STEPS):
        inputs |= {name_of("observation", *leaf.path): leaf.as_batch(observation) for leaf in repair.leaves}
        masks = None
        if "action_masks" in inputs:
            masks = env.get_wrapper_attr("action_masks")()
            inputs["action_masks"] = np.asarray(masks, bool).reshape(1, -1)
        outputs = session.run(None, inputs)
        inputs |= zip(policy.state_names, outputs[len(action_leaves) :], strict=True)
        expected = agent.act(observation, deterministic=True, action_masks=masks)
        agreed.append(
            all(
                _agree(leaf.taken_from(env.action_space), batch[0], leaf.taken_from(expected))
                for leaf, batch in zip(action_leaves, outputs, strict=False)
            )
        )
        observation, _, terminated, truncated, _ = env.step(expected)
        if terminated or truncated:
            break
    if (differing := agreed.count(False)) > ALLOWED_DISAGREEMENT * len(agreed):
        raise TuneError(
            f"The ONNX model acted differently from the agent in {differing} of {len(agreed)} steps, "
            "so it was not written. Does the policy draw random numbers, or override predict?"
        )


def _agree(space: gym.Space, exported: np.ndarray, expected: Any) -> bool:
    tolerance: Any = 0
    if isinstance(space, gym.spaces.Box):
        width = space.high.astype(float) - space.low
        tolerance = 1e-3 * np.where(width < NO_BOUND, width, 1 + np.abs(expected))
    return bool(np.all(np.abs(exported.astype(float) - expected) <= tolerance))
