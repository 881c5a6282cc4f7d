"""Programs: lists of kernel calls that run in one compiled call."""

import copy
import gc
import tracemalloc

import numpy as np
import pytest
import torch

from tests.algorithms.compiled import cases, off_policy_cases
from tune.algorithms.compiled import warm_up
from tune.algorithms.compiled.kernels import draws, optimizers, programs
from tune.algorithms.compiled.program import Means, Program, Slot
from tune.algorithms.generators import Generators


@pytest.fixture(autouse=True)
def _kernels():
    warm_up("ppo")


def test_results_settings_and_loops_feed_later_calls():
    program = Program()
    means = Means(program)
    with program.repeat("times") as body:
        length = body.call(optimizers.norm, np.float32([3, 4]))
        with body.repeat(body.call(programs.times_due, body.turn, 0, 3)) as third:
            means.add(third, scaled=third.call(programs.affine, "factor", length, 1.0))
            third.call_python(lambda: turns.append(int(body.turn)))
    gc.collect()
    for times, factor, expected_turns, expected_means in [(7, 2, [0, 3, 6], {"scaled": 11}), (0, 1, [], {})]:
        turns = []
        program.run(times=times, factor=factor)
        assert (turns, means.read()) == (expected_turns, expected_means)
    with pytest.raises(KeyError, match="factor"):
        program.run(times=1)


def test_an_exception_leaves_every_loop_and_the_program_can_run_again():
    program, calls = Program(), []
    with program.repeat(2) as outer, outer.repeat(2) as inner:
        inner.call_python(calls.append, None)
        inner.require(inner.call(programs.is_within, "value", 1.0), lambda: LookupError("too large"))
        inner.call(programs.times_due, 0, 0, "interval")
    with pytest.raises(LookupError, match="too large"):
        program.run(value=2, interval=1)
    with pytest.raises(ZeroDivisionError):
        program.run(value=0, interval=0)
    program.run(value=0, interval=1)
    assert len(calls) == 1 + 1 + 4


def test_a_slot_follows_the_array_that_it_is_bound_to():
    slot, program, rows = Slot((3, 2), np.int16), Program(), np.zeros((2, 2), np.float32)
    slot.bind(np.zeros((3, 2), np.int16))
    program.gather(slot, np.array([2, 0]), rows)
    slot.bind(np.arange(6).reshape(2, 3).T)
    program.run()
    assert rows.tolist() == [[2, 5], [0, 3]]
    with pytest.raises(ValueError, match="shape"):
        slot.bind(np.zeros(5))


@pytest.mark.parametrize("array", [np.zeros(4), np.zeros(8, np.float32)[::2]])
def test_an_array_that_a_kernel_would_misread_is_refused(array):
    with pytest.raises(TypeError, match="a kernel takes"):
        Program().call(optimizers.norm, array)


def test_the_kernels_draw_what_numpy_draws_and_a_copy_draws_apart():
    generators, numpy = Generators(3, torch.device("cpu")), np.random.RandomState(3)
    for size in (1, 2, 3, 65, 1000):
        noise, items, order = np.zeros((size, 3)), np.arange(size) * 2, np.zeros(size, np.int64)
        draws.uniform(copy.deepcopy(generators).stream, noise)
        draws.uniform(generators.stream, noise)
        np.testing.assert_array_equal(noise, numpy.random_sample(noise.shape))
        draws.normal(generators.stream, noise)
        np.testing.assert_allclose(noise, numpy.standard_normal(noise.shape), rtol=1e-14)
        draws.rearrange(generators.stream, items, False, order)
        np.testing.assert_array_equal(order, numpy.permutation(items))
        draws.rearrange(generators.stream, items, True, order)
        np.testing.assert_array_equal(order, np.roll(items, -numpy.randint(size)))


@pytest.mark.parametrize("algo", ["ppo", "ppo_lstm", "sac", "tqc", "td3", "dqn"])
def test_an_update_is_one_call_and_allocates_no_arrays(algo, monkeypatch):
    if algo in cases.COMPILED:
        case = cases.draw_case(algo, 0)
        case.params |= {"n_steps": 2000, "batch_size": 1000, "n_epochs": 3, "target_kl": None}
        model, arguments = case.build(cases.COMPILED).learn(1), ()
    else:
        model = off_policy_cases.OffPolicyCase(algo, 0).build(off_policy_cases.COMPILED, learning_starts=99)
        model.learn(20).train(*(arguments := (3, 4000)))
    runs, run = [], Program.run
    monkeypatch.setattr(Program, "run", lambda self, **settings: runs.append(run(self, **settings)))
    tracemalloc.start()
    try:
        model.train(*arguments)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(runs) == 1
    assert peak < 4000  # a number for each row of a minibatch would be more
