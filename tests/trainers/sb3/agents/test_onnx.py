import numpy as np
import pytest

from tests.support.agents import AGENT_ENVS, command, drift, trained
from tests.support.studies import toy_env
from tune import TuneError, load_agent
from tune.trainers.sb3.agents.onnx_export import export_onnx, open_session

pytestmark = pytest.mark.slow
TYPES = {"float": np.float32, "double": np.float64, "int64": np.int64, "uint8": np.uint8, "bool": bool}


def play_together(folder, seeds=(1, 2, 3)):
    """Several episodes as one batch through onnxruntime alone, and each through its own `Agent`."""
    session = open_session((folder / "model.onnx").read_bytes())
    inputs = {
        given.name: np.zeros((len(seeds), *given.shape[1:]), TYPES[given.type[len("tensor(") : -1]])
        for given in session.get_inputs()
    }
    agents = [load_agent(folder) for _ in seeds]
    envs = [agent.make_env() for agent in agents]
    observations = [env.reset(seed=seed)[0] for env, seed in zip(envs, seeds, strict=True)]
    exported, expected, done = [], [], False
    while not done:
        for row, (agent, env, observation) in enumerate(zip(agents, envs, observations, strict=True)):
            if isinstance(observation, dict):
                for key, part in observation.items():
                    inputs[f"observation.{key}"][row] = part
            else:
                inputs["observation"][row] = observation
            masks = None
            if "action_masks" in inputs:
                inputs["action_masks"][row] = masks = env.action_masks()
            expected.append(agent.act(observation, action_masks=masks))
        outputs = dict(
            zip([output.name for output in session.get_outputs()], session.run(None, inputs), strict=True)
        )
        actions = outputs.pop("action")
        inputs |= {name.removeprefix("next_"): value for name, value in outputs.items()}
        exported += list(actions)
        observations, _, (done, *_), _, _ = zip(
            *map(lambda env, action: env.step(action), envs, actions), strict=True
        )
    np.testing.assert_allclose(exported, expected, atol=1e-5)
    assert len(np.unique(exported, axis=0)) > 1
    return list(inputs)


@pytest.mark.parametrize(
    ("algo", "env", "inputs"),
    [
        (
            "sac",
            drift(as_dict=True) | {"normalize": {"obs_keys": ["position"]}},
            ["observation.position", "observation.parity"],
        ),
        ("ppo_mask", drift(actions="multi"), ["observation", "action_masks"]),
        ("ppo", toy_env("Pixels") | {"normalize": False}, ["observation"]),
    ],
    ids=["squashed actions and dict", "masks", "images"],
)
def test_each_kind_of_policy_acts_the_same(algo, env, inputs):
    run = trained(algo, env=env, params={"learning_rate": 0.001})
    export_onnx(
        load_agent(run), run / "model.onnx", pytest.fail
    )  # not forked, so that the exporter warms up once
    assert sorted(play_together(run)) == sorted(inputs)


@pytest.mark.parametrize(("algo", "actions"), [("ppo_lstm", "multi_discrete"), ("a2c", "multi_binary")])
def test_an_agent_with_masks_acts_the_same(algo, actions):
    run = trained(algo, env={"id": f"{AGENT_ENVS}:Choosy", "kwargs": {"actions": actions}}, masks=True)
    export_onnx(load_agent(run), run / "model.onnx", pytest.fail)
    assert "action_masks" in play_together(run)


def test_a_policy_that_the_trace_gets_wrong_is_refused():
    run = trained(env=drift(actions="discrete"), params={"policy": f"{AGENT_ENVS}:OwnPredict"})
    with pytest.raises(TuneError, match="acted differently from the agent in 12 of 12 steps"):
        export_onnx(load_agent(run), run / "model.onnx", pytest.fail)
    assert not (run / "model.onnx").exists()


def test_an_lstm_with_normalisation_and_frame_stacking_acts_the_same(capfd):
    run = trained("ppo_lstm", env={"frame_stack": 3})
    capfd.readouterr()
    command("onnx", run)
    printed = capfd.readouterr()
    assert "next_lstm_cell" in printed.out and printed.err == ""
    assert play_together(run) == ["observation", "frames", "lstm_hidden", "lstm_cell"]
    assert b"site-packages" not in (run / "model.onnx").read_bytes()
