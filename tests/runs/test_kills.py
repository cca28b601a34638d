"""TITER_KILLS=50 makes this the long test."""

import itertools
import os
import random
import shutil
import signal
from functools import partial

import pytest
from runs import faults
from runs.commands import PATIENCE_SECONDS, stored

KILLS = int(os.environ.get("TITER_KILLS", 8))


def test_a_killed_study_ends_as_an_undisturbed_one(case):
    draw, kills = random.Random(case.reference.name), 0
    results = len(stored(case.reference.parent))
    for attempt in itertools.count():
        assert attempt < 5 * KILLS
        if kills >= KILLS / 2:
            break
        earlier, delay = stored(case.out), draw.uniform(0, 0.03)
        kill = partial(faults.kill_after_results, draw.randint(1, results // 3), delay)
        if len(earlier) > results * 2 / 3 and draw.random() < 0.5:
            kill = partial(faults.kill_after_exports, draw.randint(1, 6), delay * 10)
        frequent = [faults.resume_every_step] * (attempt % 2)
        with case.start("run", prepare=[kill, *frequent]) as command:
            command.process.join(PATIENCE_SECONDS)
        assert earlier <= stored(case.out) and "altered" not in command.output
        if command.process.exitcode == -signal.SIGKILL:
            kills += 1
            continue
        command.ends()
        assert case.differences() == []
        shutil.rmtree(case.out)
    assert "altered" not in case.start("run").ends()
    assert case.differences() == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_loses_no_step(erasure, number):
    stop = partial(faults.signal_at_step, 13, number)
    assert "the same command goes on" in erasure.start("run", prepare=[stop]).ends(1)
    [point] = erasure.out.glob("_store/resume/*/*")
    assert point.name.startswith("13-")
    assert '"state": "interrupted"' in erasure.status()
    steps = erasure.start("run", prepare=[faults.print_steps]).ends().count("<step>")
    trained = (erasure.folder / "tables/training.csv").read_text().count("\n") - 1
    assert steps == trained - 13
    assert erasure.differences() == []


def test_resume_points_come_by_time_and_replace_each_other(erasure):
    kill = partial(faults.signal_at_step, 18, signal.SIGKILL)
    erasure.start("run", prepare=[faults.resume_every_step, kill]).ends(-signal.SIGKILL)
    # The last may have been on its way to the disk, and the one before it on its way out.
    steps = {int(path.name.split("-")[0]) for path in erasure.out.glob("_store/resume/*/*")}
    assert steps and steps <= {16, 17}
    assert '"state": "interrupted"' in erasure.status()
    erasure.start("run", prepare=[faults.resume_every_step]).ends()
    assert stored(erasure.out) == stored(erasure.reference.parent)
    # What is left is the install's last state.
    assert len(list(erasure.out.glob("_store/resume/*/*"))) == 1
