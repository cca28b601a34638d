"""Real `titer` processes, forked from a server that has done the slow imports."""

import gc
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import yaml

PATIENCE_SECONDS = 300
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload([
    "titer.cli", "titer.conducting", "titer.runs.training", "titer.engine.sampler",
    "titer.transfer.experiment", "titer.transfer.report", "titer.erasure.experiment",
    "titer.erasure.report", "transformers.models.llama.modeling_llama", "torch._dynamo",
    "transformers.models.auto.tokenization_auto", "pyarrow.parquet", "pyarrow.dataset", "pytest",
    "matplotlib.pyplot",
])  # fmt: skip


def _main(words, log, environment, preparations):
    import torch
    from matplotlib.figure import Figure
    from PIL import Image

    from titer import cli

    # Collecting would copy every page that is shared with the server.
    gc.freeze()
    os.setsid()
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.environ.update(environment, OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")
    torch.set_num_threads(1)
    # Drawing takes longer than the toy studies do.
    Figure.savefig = lambda _, file, **__: Image.new("RGB", (1, 1)).save(file, "png")
    for prepare in preparations:
        prepare()
    sys.argv = ["titer", *words]
    cli.main()


class Command:
    """Each of `prepare` is called in the new process, before the command starts."""

    def __init__(self, *words, prepare=(), env=None):
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        self._log.touch()
        given = [str(word) for word in words], self._log, env or {}, prepare
        self.process = _forks.Process(target=_main, args=given)
        self.process.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.is_alive():
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.join()

    @property
    def output(self):
        return self._log.read_text()

    def until(self, condition):
        """Wait for something that the command is to bring about."""
        wait_for(lambda: condition() or not self.process.is_alive())
        assert self.process.is_alive(), self.output

    def ends(self, status=0):
        with self:
            self.process.join(PATIENCE_SECONDS)
        assert self.process.exitcode == status, self.output
        assert "Traceback" not in self.output, self.output
        return self.output


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def study_file(study, folder):
    path = folder / f"{study['name']}.yaml"
    path.write_text(yaml.safe_dump(study, sort_keys=False))
    return path


def results(folder):
    """The bytes of a study's adapters, tables, answers and data."""
    parts = "adapters", "tables", "answers", "data"
    paths = [path for part in parts for path in (folder / part).rglob("*") if path.is_file()]
    assert {path.relative_to(folder).parts[0] for path in paths} == set(parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def differences(folder, other):
    ours, theirs = results(folder), results(other)
    return sorted(name for name in ours | theirs if ours.get(name) != theirs.get(name))


def stored(out):
    """The store's results, without resume points."""
    store = out / "_store"
    places = {path.parent.relative_to(store) for path in store.rglob("task.json")}
    return {place for place in places if place.parts[0] not in ("scratch", "resume", "damaged")}
