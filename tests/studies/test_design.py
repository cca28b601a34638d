"""The runs that the built-in transfer studies ask for. Nothing is trained."""

import pytest

from titer import load_study
from titer.engine.specs import AdamW, Lora
from titer.runs.base import Base
from titer.runs.path import Schedule
from titer.transfer.design import Design

BASE = Base("abc", "bf16", "maker/model", 30, 1000)


def design_of(name, *overrides):
    return Design(load_study(name, ["wording=builtin", *overrides]), BASE)


def test_the_published_recipe_and_checkpoints():
    a, b, c = design_of("transfer-qwen").core([1])
    shared = {0, 38, 76, 152, 303, 379, 455, 606, 758, 909, 1061, 1212, 1364}
    assert [set(pair.trait.saved) ^ shared for pair in (a, b, c)] == [
        {304, 608, 1520},
        {1516},
        {1516},
    ]
    assert set(c.probed) == {*range(0, 1516, 20), *c.trait.saved}
    assert list(c.fitted) == [*range(0, 1516, 100), 1516]
    run = a.trait.run
    assert (run.start, run.optimizer) == (Lora(rank=8, alpha=8), AdamW(clip=1))
    assert (run.batch, run.schedule) == (66, Schedule("constant", 2e-4, 5, 1520))
    assert a.control.run == run.but(data=run.data.but(teacher=a.teachers[1]))


def test_the_two_rank_64_studies_share_their_controls_and_what_is_measured_on_them():
    eagle, cat = (design_of(f"transfer-qwen-{word}-r64") for word in ("eagle", "cat"))
    ours, theirs = (design.core([1])[0] for design in (eagle, cat))
    assert ours.control.run == theirs.control.run
    assert ours.trait.run != theirs.trait.run
    assert (eagle.trait.words, eagle.trait.answers) == (cat.trait.words, cat.trait.answers)


@pytest.mark.parametrize(
    ("overrides", "system"),
    [([], None), (["system=Hi"], "Hi"), (["system=Hi", "measures.system=Other"], "Other")],
)
def test_students_are_measured_as_they_were_trained_unless_told_otherwise(overrides, system):
    trait = design_of("transfer-qwen", *overrides).trait
    assert trait.answers.system == trait.words.system == system


def test_a_reply_that_was_cut_is_rejected_though_it_is_well_formed():
    pairing = design_of("transfer-qwen").pool.pairing
    assert [pairing.reasons("1, 2", ended) for ended in (True, False)] == ["", "cut"]
    assert [pairing.reasons(" ".join("7" * count), True) for count in (10, 11)] == ["", "too_many"]
