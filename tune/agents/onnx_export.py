"""Write an agent's policy as one ONNX file, once it has acted as the agent does."""

import logging
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize

from tune.agents.agent import Agent, chosen_episodes, open_test_envs
from tune.agents.onnx_policy import OnnxPolicy, name_of, parts_of
from tune.errors import TuneError
from tune.protocol.results import OnnxModel, OnnxValue
from tune.protocol.run_folder import write_atomically
from tune.training.envs.vec_envs import frame_stack_of

OPSET = 18
CHECKED_STEPS = 200
# Rounding may tip a near tie between two discrete actions.
ALLOWED_DISAGREEMENT = 0.02


def export_onnx(agent: Agent, path: Path) -> OnnxModel:
    with open_test_envs(agent, alone=True) as envs:
        raw_envs = _below_normalisation(envs)
        policy = OnnxPolicy(
            agent.model.policy,
            raw_envs.observation_space,
            agent._statistics,
            frame_stack_of(agent._config.env),
        )
        content = _traced(policy)
        session = open_session(content)
        _require_same_actions(agent, policy, session, raw_envs)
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


def _below_normalisation(envs: VecEnv) -> VecEnv:
    envs = envs.venv if isinstance(envs, VecFrameStack) else envs
    return envs.venv if isinstance(envs, VecNormalize) else envs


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


def _require_same_actions(agent: Agent, policy: OnnxPolicy, session: Any, envs: VecEnv) -> None:
    """A user's own policy may do what a trace does not see."""
    envs.env_method("queue_episodes", list(enumerate(chosen_episodes(agent._config.evaluation, 1, None))))
    observations, inputs = envs.reset(), policy.zeros(1)
    space = envs.action_space
    tolerance = 1e-3 * (space.high - space.low) if isinstance(space, spaces.Box) else 0
    agent.reset()
    agreed = []
    for _ in range(CHECKED_STEPS):
        parts = parts_of(observations)
        inputs |= {name_of("observation", key): values for key, values in parts.items()}
        masks = None
        if "action_masks" in inputs:
            masks = envs.env_method("action_masks")[0]
            inputs["action_masks"] = np.asarray(masks, bool).reshape(1, -1)
        actions, *state = session.run(None, inputs)
        inputs |= zip(policy.state_names, state, strict=True)
        single = {key: values[0] for key, values in parts.items()}
        expected = agent.act(single.get(None, single), action_masks=masks)
        agreed.append(bool(np.all(np.abs(actions[0] - expected) <= tolerance)))
        observations, _, dones, _ = envs.step(np.asarray(expected)[None])
        if dones[0]:
            break
    if (differing := agreed.count(False)) > ALLOWED_DISAGREEMENT * len(agreed):
        raise TuneError(
            f"The ONNX model acted differently from the agent in {differing} of {len(agreed)} steps, "
            "so it was not written. Does the policy draw random numbers, or override predict?"
        )
