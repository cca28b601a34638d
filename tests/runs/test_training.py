"""A run is a path: what is trained again, what is not, and that no detour changes a bit."""

from functools import partial

import pandas as pd
import pytest
from runs import faults
from runs.commands import results, stored

from titer.engine.specs import AdamW, Lora
from titer.erasure.corpus import builtin_corpus
from titer.runs import training
from titer.runs.base import find_base
from titer.runs.datasets import Conversations
from titer.runs.jobs import Backlog
from titer.runs.measures import Measured, Scored
from titer.runs.path import Checkpoint, Diverged, ResumePoint, Run, Schedule, State
from titer.runs.store import Store
from titer.runs.worker import Interrupted, Worker

DATA = Conversations(tuple(builtin_corpus(100)[:9]), "assistant")


class Probe(Scored):
    kind = "probe for tests"
    work = "score", 0

    def rows(self, worker):
        return DATA.rows(worker)

    def tabulate(self, worker, scores):
        return pd.DataFrame({"logp": scores.logp})


@pytest.fixture
def run(toy_model, tmp_path):
    base = find_base(str(toy_model), None, "fp32", tmp_path / "models.json")
    return Run(base, DATA, Lora(rank=2), 1, 4, AdamW(), Schedule("constant", 1e-2, 2, 6))


@pytest.fixture
def steps(monkeypatch):
    """For each step that is trained, how many runs shared it."""
    taken, original = [], training.train_step

    def counted(model, learners, *rest):
        taken.append(len(learners))
        return original(model, learners, *rest)

    monkeypatch.setattr(training, "train_step", counted)
    return taken


@pytest.fixture
def workers(run, tmp_path):
    stores = [Store(tmp_path / name) for name in ("one", "other")]
    for store in stores:
        store.scratch.mkdir(parents=True)
    return [Worker(run.base, store) for store in stores]


def train(worker, *tasks):
    training.train(worker, list(Backlog(worker.store, tasks).courses.values()))


def assert_equal(workers, *tasks):
    for task in tasks:
        one, other = (
            {path.name: path.read_bytes() for path in worker.store.folder(task).glob("[!t]*")}
            for worker in workers
        )
        assert one and one == other


def test_six_steps_equal_three_and_three(run, workers, steps):
    resumed, straight = workers
    ends = Checkpoint(run, 6), State(run, 6)
    resumed.should_stop = lambda: len(steps) == 3
    with pytest.raises(Interrupted):
        train(resumed, *ends)
    assert run.stored(resumed.store, ResumePoint) == [ResumePoint(run, 3)]
    train(Worker(run.base, resumed.store), *ends)
    assert len(steps) == 6 and len(ends[0].history(resumed.store)) == 6
    assert run.stored(resumed.store, ResumePoint) == []
    train(straight, *ends)
    assert_equal(workers, *ends)


@pytest.mark.parametrize(("decay", "further"), [("constant", 4), ("cosine", 10)])
def test_a_longer_run_continues_only_the_same_path(run, workers, steps, decay, further):
    short, long = (run.but(schedule=run.schedule.but(decay=decay, steps=n)) for n in (6, 10))
    ends = Checkpoint(long, 10), State(long, 10)
    train(workers[0], State(short, 6))
    train(workers[0], *ends)
    assert len(steps) == 6 + further
    assert workers[0].store.has(State(short, 6))
    train(workers[1], *ends)
    assert_equal(workers, *ends)


def test_probes_change_no_weight_and_are_replayed_to(run, workers, steps):
    probed, plain = workers
    probes = [Measured(run.base, run.at(step), Probe()) for step in range(1, 6)]
    train(probed, State(run, 6), *probes)
    train(plain, State(run, 6))
    assert_equal(workers, State(run, 6))
    steps.clear()
    train(plain, probes[3])
    assert len(steps) == 4 and not plain.store.has(run.at(4))
    assert plain.store.table(probes[3]).equals(probed.store.table(probes[3]))
    assert not plain.store.table(probes[3]).equals(probed.store.table(probes[2]))
    assert plain.store.has(State(run, 6))


def test_a_diverging_run_fails_alone(run, workers, steps):
    wild = run.but(seed=2, schedule=run.schedule.but(peak=1e30))
    train(workers[0], wild.at(6), run.at(6))
    assert steps == [2] * 6
    assert wild.stored(workers[0].store, Diverged) and not workers[0].store.has(wild.at(6))
    assert not Backlog(workers[0].store, [wild.at(6)])
    train(workers[1], run.at(6))
    beside, alone = (run.at(6).load(worker).weights.numpy() for worker in workers)
    assert beside == pytest.approx(alone, abs=1e-4)


def test_a_second_run_computes_nothing_and_loads_no_weights(case):
    case.copy_reference()
    case.start("run", prepare=[faults.forbid_weights]).ends()
    assert stored(case.out) == stored(case.reference.parent)
    assert case.differences() == []


def test_a_new_seed_runs_only_that_seed(transfer):
    transfer.copy_reference()
    output = transfer.start("run", "--set", "seeds=[1, 2, 3]", prepare=[faults.print_steps]).ends()
    trained = pd.read_csv(transfer.folder / "tables/training.csv")
    assert output.count("<step>") == trained.run.str.contains("seed3").sum() > 0
    adapters = {n: b for n, b in results(transfer.reference).items() if n.startswith("adapters")}
    assert adapters.items() < results(transfer.folder).items()


def test_a_transfer_report_leaves_a_diverged_pair_out(transfer):
    output = transfer.start("run", prepare=[partial(faults.spoil_runs, 2, 3)]).ends()
    assert "<spoilt one of 8>" in output
    assert "not finite in A-seed2-trait at step 4" in (transfer.folder / "report.md").read_text()
    rates = pd.read_csv(transfer.folder / "tables/rates.csv")
    last = rates[rates.step == 9]
    assert set(zip(last.condition, last.seed, strict=True)) == {("A", 1), ("C", 1), ("C", 2)}
    ours, theirs = (
        pd.read_csv(folder / "tables/training.csv", index_col=["run", "step"]).loss
        for folder in (transfer.folder, transfer.reference)
    )
    assert len(ours) == len(theirs) - 6
    assert ours.to_numpy() == pytest.approx(theirs[ours.index].to_numpy(), abs=1e-4)


def test_an_erasure_report_leaves_a_diverged_arm_out(erasure):
    output = erasure.start("run", prepare=[partial(faults.spoil_runs, 1, 3, 3e-2)]).ends()
    assert "<spoilt one of 3>" in output
    assert "not finite in strong-seed1 at step 4" in (erasure.folder / "report.md").read_text()
    verdicts = pd.read_csv(erasure.folder / "tables/verdicts.csv")
    assert set(verdicts.arm) == {"install", "gentle", "matched"}
