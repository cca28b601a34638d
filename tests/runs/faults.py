"""What a `Command` can be prepared with. Each changes only the process that calls it."""

import errno
import itertools
import os
import pickle
import resource
import signal
import sys
import threading
import time
from pathlib import Path

import torch

from titer.engine.model import Model
from titer.runs import cluster, training
from titer.runs.store import Store


def before(owner, name, act):
    """Call `act` with the call's number, from 1, and its arguments."""
    original, calls = getattr(owner, name), itertools.count(1)

    def wrapped(*given, **named):
        act(next(calls), *given)
        return original(*given, **named)

    setattr(owner, name, wrapped)


def resume_every_step():
    training.RESUME_SECONDS, training.STEPS_BETWEEN_CHECKS = 0, 1


def print_steps():
    before(training, "train_step", lambda *_: print("<step>", flush=True))


def print_reads():
    before(Store, "table", lambda _, store, task: print(f"<read {task}>", flush=True))


def forbid_weights():
    Model.load = None


def signal_at_step(step, number):
    before(training, "train_step", lambda call, *_: call == step and os.kill(os.getpid(), number))


def pause_at_step(step, flag):
    """Create `flag`, and wait until it is removed."""

    def pause(call, *_):
        if call == step:
            flag.touch()
            while flag.exists():
                time.sleep(0.01)

    before(training, "train_step", pause)


def kill_after(owner, name, calls, seconds):
    """Counted from work done, so that kills find work under way on a machine of any speed."""
    timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGKILL))
    timer.daemon = True
    before(owner, name, lambda call, *_: call == calls and timer.start())


def kill_after_results(calls, seconds):
    kill_after(Store, "writing", calls, seconds)


def kill_after_exports(calls, seconds):
    from titer.runs import experiment

    kill_after(experiment, "_link", calls, seconds)


def limit_file_size(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def fill_disk_at(write, out):
    """From this write on, a file opened under `out` is left empty, and nothing more fits."""
    writes, original = itertools.count(1), Path.open

    def opened(path, mode="r", *given, **named):
        file = original(path, mode, *given, **named)
        if mode[0] in "wa" and path.is_relative_to(out) and next(writes) >= write:
            file.close()
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return file

    Path.open = opened


def spoil_runs(seed, step, rate=None):
    """In shared batches, put a NaN into the weights of the first run with this seed and rate."""
    from titer import conducting
    from titer.runs.lab import Machine

    conducting._this_machine = lambda: (Machine("a CPU that shares batches", True), "fp32", 0)
    spoilt = []

    def spoil(_, worker, students, *rest):
        for one in students:
            run = one.run
            fits = (run.seed, one.step) == (seed, step) and rate in (None, run.schedule.peak)
            if fits and not spoilt:
                spoilt.append(one.learner.adapter.weights.fill_(float("nan")))
                print(f"<spoilt one of {len(students)}>")

    before(training, "_advance", spoil)


def hold_a_cluster(folder):
    folder.mkdir()
    # No workers of its own, which would take the cores.
    cluster.Cluster = lambda ray, store: ray
    with cluster.connect("local", Store(folder)) as ray:
        (folder / "draft").write_text(ray.get_runtime_context().gcs_address)
        (folder / "draft").rename(folder / "address")
        time.sleep(3600)


def forbid_unpickling():
    def audit(event, _):
        assert event != "pickle.find_class"

    sys.addaudithook(audit)
    torch.load = pickle.load = pickle.loads = None


def use_hub(url):
    from huggingface_hub import constants

    constants.ENDPOINT, constants.HF_HUB_OFFLINE = url, False
    constants.HF_HUB_DISABLE_XET = constants.HF_HUB_DISABLE_TELEMETRY = True
