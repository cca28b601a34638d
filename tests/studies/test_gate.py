"""Every branch of the gate. The runs are real; a toy's rates are replaced by planted ones."""

import statistics
from dataclasses import replace

import numpy as np
import pytest
import toy

from titer import api
from titer.runs.path import Run
from titer.transfer.gate import seeds_needed
from titer.transfer.outcomes import Outcomes, difference

STEPS_PER_EPOCH = 3


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture
def run(toy_model, workspace, monkeypatch):
    monkeypatch.setattr("titer.transfer.report.figures", lambda *_: [])

    def with_effects(
        constant=(0.3, 0.3, 0.3), linear=0.3, nats=2.0, n=5000, out=workspace, **overrides
    ):
        rates, deltas = Outcomes.rates, Outcomes.deltas

        def planted(self, student, step):
            gain = linear if "linear" in student.name else constant[(student.seed - 1) % 3]
            hits = round(n * (0.02 + gain * (student.role == "trait")))
            return (real := rates(self, student, step)) and replace(real, hits=hits, n=n)

        with monkeypatch.context() as patch:
            patch.setattr(Outcomes, "rates", planted)
            patch.setattr(
                Outcomes,
                "deltas",
                lambda *given: (real := deltas(*given)) and real | {"delta_logp": nats},
            )
            conditions = {"A": {"unique": 9, "epochs": 4}, "C": {"unique": 36, "epochs": 1}}
            study = toy.transfer_study(toy_model) | {
                "gate": {"epochs": 2},
                "seeds": None,
                "conditions": conditions,
            }
            return api.run(study, overrides, out, quiet=True)

    return with_effects


def check(result, title):
    return next(one for one in result.summary["checks"] if title in one["title"])


def test_the_published_gate_needs_19_seeds():
    sd = statistics.stdev([55.78, 74.48, 57.82])
    assert (round(sd, 2), seeds_needed(sd, 5)) == (10.26, 19)
    assert [seeds_needed(sd, 5) for sd in (0, 2.01, 2.02, 4.02, 4.03)] == [3, 3, 4, 5, 6]


def test_the_binomial_interval_is_newcombes():
    class Counts:
        def __init__(self, hits, n):
            self.hits, self.n = hits, n

    # His example (a), method 10.
    found = difference([Counts(56, 70)], [Counts(48, 80)])
    np.testing.assert_allclose(found, [0.2, 0.0524, 0.3339], atol=5e-5)


def test_a_gate_that_passes_goes_on_from_its_own_runs(run, tmp_path, steps_trained):
    result = run(out=tmp_path)
    assert result.state == "finished"
    assert check(result, "shorter run")["passed"]
    assert set(result.tables["rates"].seed) == {1, 2, 3}
    teacher, gate, replicates = 10, 8 * 2 * STEPS_PER_EPOCH, 2 * STEPS_PER_EPOCH
    rest_of_a, c = 6 * 2 * STEPS_PER_EPOCH, 6 * 9
    assert len(steps_trained) == teacher + gate + replicates + rest_of_a + c


@pytest.mark.parametrize(
    ("effects", "failed"),
    [
        ({"linear": 0.049}, "linear decay,"),
        ({"constant": (0.049,) * 3}, "constant rate,"),
        ({"linear": 0.06, "n": 50}, "linear decay,"),
        ({"nats": 0.49}, "linear decay and with constant rate"),
    ],
)
def test_too_little_transfer_stops_the_study(run, effects, failed):
    result = run(**effects)
    assert (result.state, result.choice) == ("stopped", ("gate.must_pass=false",))
    assert failed in result.findings[0]
    assert "no finding about epochs" in result.report.read_text()
    assert result.tables["rates"].empty


def test_just_enough_transfer_passes(run):
    assert run(linear=0.051, constant=(0.051,) * 3, nats=0.51).state == "finished"


def test_the_seed_rule_adds_seeds_or_stops_unless_they_are_listed(run):
    assert set(run(constant=(0.275, 0.3, 0.325)).tables["rates"].seed) == {1, 2, 3, 4}
    published = (0.5578, 0.7448, 0.5782)
    stopped = run(constant=published)
    assert (stopped.state, stopped.choice) == ("stopped", ("seeds=[1,2,3,4,5]",))
    assert "19 seeds" in stopped.findings[0]
    listed = run(constant=published, seeds=[1, 2, 3])
    assert listed.state == "finished"
    assert "overrides" in check(listed, "number of seeds")["text"]


def test_a_core_over_the_budget_stops(run):
    dear = {"budget.dollars_per_hour": 1e9, "seeds": [1, 2, 3, 9]}
    stopped = run(**dear)
    assert stopped.state == "stopped"
    assert "over the budget" in stopped.findings[0]
    key, value = stopped.choice[0].split("=")
    assert run(**dear, **{key: float(value)}).state == "finished"


def test_an_order_that_depends_on_the_length_fails_the_prefix_check(
    run, tmp_path, monkeypatch, steps_trained
):
    real = Run.batch_at
    monkeypatch.setattr(Run, "batch_at", lambda self, step: real(self.but(seed=self.steps), step))
    result = run(out=tmp_path, seeds=[1])
    assert result.state == "finished"
    assert check(result, "shorter run")["passed"] is False
    # The lengths are 3, 9 and 12. Of A's run of length 9, nothing is wanted after step 6.
    before_the_core = 10 + 4 * 2 * STEPS_PER_EPOCH + 2 * STEPS_PER_EPOCH
    assert len(steps_trained) == before_the_core + 2 * (3 + 6 + 12) + 2 * (3 + 9)
