"""Action masks, from a search to the agent. `Choosy` fails at a forbidden action."""

from pathlib import Path

import numpy as np
import pytest
from sb3_contrib import MaskablePPO

from tests.support.agents import AGENT_ENVS, PARAMS, recorded_rewards, trained
from tests.support.quizzes import LEARNS, config_in, evaluate, mostly_slow, train
from tests.support.studies import tiny
from tune import InputError, TuneError, load_agent
from tune.study.loading import load_study
from tune.trainers.sb3.first_look import after_first_look

CHOOSY = {"id": f"{AGENT_ENVS}:Choosy"}
BASKET = {"id": f"{AGENT_ENVS.with_name('scale_envs.py')}:Basket"}
OTHER_BASKET = f"{AGENT_ENVS.with_name('scale_envs.py')}:OtherBasket"
SLOW = [("ppo", "sb3"), ("a2c", "sb3"), ("a2c", "compiled"), ("acktr", "sb3"), ("acktr", "compiled")]


@pytest.mark.parametrize(
    ("algo", "engine"),
    [
        ("ppo_lstm", "compiled"),
        ("ppo_lstm", "sb3"),
        *(pytest.param(*case, marks=pytest.mark.slow) for case in [*SLOW, ("ppo_mask", "compiled")]),
    ],
)
def test_training_evaluation_and_act_obey_the_masks(algo, engine):
    params = PARAMS.get(algo, {"n_steps": 4})
    run = trained(
        algo, env=CHOOSY, params=params, masks=True, engine=engine, evaluation={"deterministic": False}
    )
    assert len(recorded_rewards(run)) == 4
    agent = load_agent(run)
    env = agent.make_env()
    observation, _ = env.reset(seed=0)
    for step in range(10):
        observation, *_ = env.step(agent.act(observation, step % 2 == 0, env.action_masks()))


def test_masks_that_are_offered_are_obeyed_unless_the_study_says_otherwise():
    study = {"algo": "ppo", "env": BASKET, "params": LEARNS, "budget": {"timesteps": 2048}}
    legal, free = train(study), train(study | {"masks": False})
    assert (max(legal.rewards), config_in(legal.out).masks, max(free.rewards)) == (9, True, 12)
    with pytest.warns(UserWarning, match="pass action_masks"):
        load_agent(legal.out).act(np.zeros(1, np.float32))


@pytest.mark.parametrize("place", mostly_slow(["info", "observation", "method"]))
def test_a_mask_is_found_wherever_it_is_offered(place):
    study = {"algo": "ppo", "env": {"id": OTHER_BASKET, "kwargs": {"place": place}}, "params": LEARNS}
    result = train(study | {"test_env": {"wrappers": []}, "budget": {"timesteps": 2048}})
    assert max(result.rewards) == evaluate(result.out).mean_reward == 9


def test_the_references_obey_a_mask_in_the_info(search):
    study = search.submit(tiny(env={"id": OTHER_BASKET, "kwargs": {"place": "info"}}))
    assert study.status().references.constant <= 9


@pytest.mark.parametrize(
    ("env", "masks"),
    [
        ("Taxi-v4", False),
        ("Knapsack-v0", False),
        ({"id": OTHER_BASKET, "kwargs": {"place": "info", "fine": 1}}, False),
        ({"id": OTHER_BASKET, "kwargs": {"place": "info"}}, "auto"),  # The run is then refused.
    ],
    ids=["Taxi", "Knapsack", "fined", "trusting"],
)
def test_an_algorithm_without_masks_may_play_an_env_that_punishes_forbidden_actions(env, masks):
    config = load_study({"algo": "dqn", "env": env, "params": {}}).space.fixed_config()
    assert after_first_look(config)[0].masks == masks


def test_an_algorithm_that_cannot_obey_offered_masks_is_refused(search):
    study = tiny(algo="dqn", env=BASKET) | {"params": {}}
    with pytest.raises(InputError, match=r"offers action masks, and dqn cannot obey them.*`masks: false`"):
        search.submit(study)
    search.submit(study | {"masks": False})


@pytest.mark.slow
def test_a_baseline_without_masks_runs_only_where_it_cannot_win_by_illegal_actions(search):
    confirm = {"holdout": 1, "baseline": {"algo": "dqn"}}
    search.submit(tiny(env={"id": "Knapsack-v0"}, masks=True, confirm=confirm))
    with pytest.raises(InputError, match=r"confirm\.baseline.*dqn cannot obey them"):
        search.submit(tiny(env=BASKET, masks=True, confirm=confirm), "trusting")


def test_ppo_mask_becomes_ppo_with_masks_and_saves_an_agent_that_obeys_them_without_tune():
    run = trained("ppo_mask", env=CHOOSY | {"normalize": False})
    assert "algo: ppo\n" in (run / "config.yaml").read_text()
    model = MaskablePPO.load(run / "model.zip")
    for allowed, mask in enumerate(np.eye(3, dtype=bool)):
        assert (model.predict(np.zeros(2), action_masks=np.tile(mask, 2))[0] == allowed).all()


def test_a_search_keeps_the_masks_in_its_export_and_zoo_refuses_them(search):
    study = search(tiny(env={"id": "Knapsack-v0"}, masks=True, budget={"trials": 1}))
    (trial,) = study.trials()
    assert (trial.outcome, trial.config["masks"], trial.config["engine"]) == ("completed", True, "compiled")
    study.export("best.yaml")
    assert "masks: true" in Path("best.yaml").read_text()
    with pytest.raises(TuneError, match="Zoo has no action masks"):
        study.export("zoo.yml", format="zoo")
