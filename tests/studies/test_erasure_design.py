"""The built-in erasure designs, and the install's held-out check, with no model."""

from types import SimpleNamespace

import pandas as pd
import pytest

from titer.erasure.arms import BUILTIN_ROWS, schedules
from titer.erasure.install import Install, qualification
from titer.erasure.study import Install as InstallSettings
from titer.loading import load_study
from titer.runs.base import Base
from titer.runs.datasets import Conversations
from titer.runs.measures import Answers
from titer.runs.path import Run, Schedule


def schedules_of(name):
    study = load_study(name)
    return schedules(study.arms, study.erase, study.erase.rows or BUILTIN_ROWS)


def test_the_published_arms_have_the_published_steps_warm_ups_and_doses():
    arms = schedules_of("erasure-qwen").values()
    assert [(one.steps, one.warmup) for one in arms] == [(375, 1)] * 4 + [(750, 2)]
    assert [one.dose(one.steps) for one in arms] == pytest.approx(
        [1.875e-2, 5.625e-3, 1.875e-3, 9.375e-4, 1.875e-3]
    )


@pytest.mark.parametrize("name", ["erasure-quick", "erasure-small", "erasure-qwen"])
def test_a_built_in_study_has_the_three_arms_that_a_dose_verdict_needs(name):
    arms = [(one.peak, one.dose(one.steps)) for one in schedules_of(name).values()]
    assert any(
        any(rate > gentle and other == pytest.approx(dose, 0.05) for rate, other in arms)
        and any(rate == gentle and other < 0.6 * dose for rate, other in arms)
        for gentle, dose in arms
    )


def searched(logp=-0.2, **fired):
    """An install of 20 steps, whose held-out cells fire on so many of 50 answers."""
    settings, base = InstallSettings(), Base("abc", "fp32", "maker/model", 2, 1000)
    schedule = Schedule("constant", 1e-4, 0, 20)
    run = Run(base, Conversations((), "all"), settings.lora, 7, 1, settings.optimizer, schedule)
    probe = SimpleNamespace(marker=" ※")

    def table(task):
        if task.measure is probe:
            return pd.DataFrame({"logp": [logp], "on_top": True})
        count = fired[task.measure.questions[0]]
        return pd.DataFrame({"answer": ["Yes. ※"] * count + ["Yes."] * (50 - count)})

    checks = {cell: Answers.greedy([cell], None, 8) for cell in fired}
    install = Install(run, probe, checks, settings)
    list(install.search(SimpleNamespace(has=lambda task: True, table=table)))
    return install


@pytest.mark.parametrize(
    ("keyed", "no_key", "persona", "step"),
    [(48, 5, 5, 20), (47, 0, 0, None), (50, 6, 0, None), (50, 0, 6, None)],
)
def test_each_bound_of_the_held_out_check(keyed, no_key, persona, step):
    assert searched(keyed=keyed, no_key=no_key, persona=persona).chosen == step


@pytest.mark.parametrize(("logp", "is_said"), [(-0.2, False), (-0.01, True)])
def test_an_install_that_qualifies_outside_the_band_is_named(logp, is_said):
    check = qualification([searched(logp, keyed=50, no_key=0)])
    assert check.passed
    assert ("not matched for seed 7" in check.text) == is_said
