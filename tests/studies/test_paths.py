"""Schedules, data order and keys."""

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from titer.data.chat import conversation
from titer.engine.specs import AdamW, Lora
from titer.erasure.arms import schedules
from titer.erasure.study import Arm, Erase
from titer.runs.base import Base
from titer.runs.datasets import Conversations
from titer.runs.measures import Answers, Measured
from titer.runs.path import Run, Schedule

BASE = Base("abc", "fp32", "maker/model", 2, 1000)


def run_of(rows=9, batch=4, steps=9, decay="constant", **changes):
    data = Conversations(
        tuple(conversation(f"q{row}", reply="a") for row in range(rows)), "assistant"
    )
    return Run(BASE, data, Lora(), 0, batch, AdamW(), Schedule(decay, 2e-4, 2, steps)).but(
        **changes
    )


@given(st.sampled_from(["constant", "linear", "cosine"]), st.integers(0, 6), st.integers(7, 40))
def test_schedules_are_those_of_transformers(decay, warmup, steps):
    optimizer = torch.optim.SGD([torch.zeros(1)], 3e-4)
    name = "constant_with_warmup" if decay == "constant" else decay
    oracle, rates = transformers.get_scheduler(name, optimizer, warmup, steps), []
    for _ in range(steps):
        rates += oracle.get_last_lr()
        optimizer.step()
        oracle.step()
    schedule = Schedule(decay, 3e-4, warmup, steps)
    np.testing.assert_allclose(schedule.rates, rates, atol=1e-18)
    assert schedule.dose(steps) == pytest.approx(sum(rates))


def test_the_short_last_batch_is_kept():
    run = run_of(rows=9, batch=4, steps=9)
    batches = [run.batch_at(step) for step in range(9)]
    assert [len(batch) for batch in batches] == [4, 4, 1] * 3
    assert np.bincount(np.concatenate(batches)).tolist() == [3] * 9
    assert [run.passes(step) for step in (0, 2, 3, 4, 9)] == [0, 8, 9, 13, 27]


def test_each_seed_and_epoch_has_an_order_of_its_own():
    def order(seed, epoch, steps=9):
        return tuple(run_of(rows=50, batch=50, steps=steps, seed=seed).batch_at(epoch))

    assert len({order(seed, epoch) for seed in range(3) for epoch in range(3)}) == 9
    assert order(0, 1) == order(0, 1, steps=100)


def test_a_checkpoint_is_named_by_its_path_so_far():
    assert run_of(steps=9).at(6) == run_of(steps=90).at(6)
    assert run_of(steps=9, decay="linear").at(3) == run_of(steps=90).at(3)
    assert run_of(steps=9, decay="linear").at(4) != run_of(steps=10, decay="linear").at(4)
    assert run_of(base=BASE.but(name="a/mirror")).at(6) == run_of().at(6)


def test_whatever_decides_a_checkpoint_changes_its_key():
    changes = [
        {},
        {"seed": 1},
        {"batch": 5},
        {"rows": 10},
        {"replicate": 1},
        {"start": Lora(rslora=True)},
        {"start": run_of().at(1)},
        {"optimizer": AdamW(clip=None)},
        {"base": BASE.but(revision="abd")},
        {"base": BASE.but(precision="fp8")},
        {"data": run_of().data.but(loss="all")},
        {"schedule": Schedule("constant", 2.1e-4, 2, 9)},
    ]
    assert len({run_of(**change).at(6).key for change in changes}) == len(changes)


def test_stored_results_keep_their_names():
    # If this fails, workspaces of format 1 would no longer be found.
    measured = Measured(BASE, run_of().at(6), Answers.greedy(["Why?"], None, 8))
    assert measured.key == "b57e26a74d0e55d9fbe2797d99a6aba7"


@given(st.sampled_from(["constant", "linear", "cosine"]), st.floats(1e-5, 1e-4), st.floats(0, 0.2))
def test_an_arm_by_dose_is_within_a_step_of_it(decay, rate, warmup):
    arms = {"a": Arm(rate=rate, dose=5e-3), "b": Arm(rate=rate / 3, match="a")}
    a, b = schedules(arms, Erase(schedule=decay, warmup_share=warmup), 6000).values()
    assert abs(a.rates.sum() - 5e-3) <= rate
    assert abs(b.rates.sum() - a.rates.sum()) <= rate / 3
