"""Carrying a study out: its machine and base model, the run with its repairs, and the report."""

import contextlib
import errno
import logging
import signal
import threading
from collections.abc import Iterator
from typing import Any, Literal

import yaml

from titer.engine.specs import Precision
from titer.erasure.study import ErasureStudy
from titer.errors import InputError, TiterError
from titer.files import write_atomically
from titer.runs.base import find_base, remember_base
from titer.runs.cluster import connect
from titer.runs.experiment import Experiment, Stopped
from titer.runs.lab import Executor, InProcess, Lab, Machine, Pending
from titer.runs.progress import Progress, read_progress
from titer.runs.store import Damaged, Store
from titer.runs.study import SMOKE_SUFFIX, Study
from titer.runs.worker import Interrupted, Worker
from titer.runs.workspace import STUDY_FILE, STUDY_HEADER, Workspace
from titer.transfer.study import TransferStudy

Ending = tuple[Literal["finished", "stopped", "unfinished"], tuple[str, ...]]
Followed = tuple[Experiment, Ending]


def run(study: Study, workspace: Workspace, ray: str | None, quiet: bool) -> Ending:
    machine, precision, gpus = _this_machine()
    lab = _lab(study, workspace, machine, precision)
    # Bad input is found before the workspace is touched.
    concluded = _rehearse(study, lab, workspace, on_cluster=bool(ray))
    address = None if concluded else ray or ("local" if gpus > 1 else None)
    if concluded and concluded[0].calls_a_service:
        concluded = None
    with (
        _naming_a_full_disk(workspace),
        workspace.held(study.name),
        connect(address, lab.store) if address else contextlib.nullcontext() as cluster,
    ):
        if cluster:
            lab.machine = cluster.machine
            lab.base = lab.base.but(precision=_precision(study, cluster.precision))
        remember_base(lab.base, workspace.models)
        lab.executor = cluster or InProcess(Worker(lab.base, lab.store))
        _write_study(study, lab, workspace)
        lab.progress = Progress(workspace.folder(study.name), lab.machine.device, quiet)
        state = "failed"
        try:
            with _stopping_on_signals(lab.executor):
                ending = _conduct_and_publish(study, lab, workspace, concluded)
            state = ending[0]
        except (Interrupted, KeyboardInterrupt):
            state = "interrupted"
            raise
        finally:
            with contextlib.suppress(OSError):
                lab.progress.close(state)
    if study.wandb:
        from titer.runs.tracker import mirror

        if warning := mirror(workspace.folder(study.name), study.wandb):
            lab.progress.say(warning)
    return ending


def plan(study: Study, workspace: Workspace) -> dict[str, Any]:
    from titer.runs.plan import plan_of

    machine, precision, _ = _this_machine()
    experiment = _experiment(study, _lab(study, workspace, machine, precision))
    experiment.check()
    state, _ = _follow(experiment)
    about = {"name": study.name, "model": study.model, "precision": experiment.base.precision}
    return {**plan_of(experiment, study.budget), **about, "state": state}


def report(study: Study, workspace: Workspace) -> Ending:
    device = read_progress(workspace.folder(study.name)).get("device", "")
    lab = _lab(study, workspace, Machine(device, "CPU" not in device), "fp32")
    # Held from the first look at the store, or an older view could replace a run's own report.
    with _naming_a_full_disk(workspace), workspace.publishing(study.name):
        return _conduct_and_publish(study, lab, workspace)


def _this_machine() -> tuple[Machine, Precision, int]:
    import torch

    from titer.engine.device import best_device, device_name, fastest_precision

    device = best_device()
    machine = Machine(device_name(device), device.type == "cuda")
    return machine, fastest_precision(device), torch.cuda.device_count()


def _precision(study: Study, fastest: Precision) -> Precision:
    return fastest if study.precision == "auto" else study.precision


def _lab(study: Study, workspace: Workspace, machine: Machine, fastest: Precision) -> Lab:
    base = find_base(study.model, study.revision, _precision(study, fastest), workspace.models)
    return Lab(Store(workspace.store_root), base, machine)


def _rehearse(study: Study, lab: Lab, workspace: Workspace, on_cluster: bool) -> Followed | None:
    """The study, if stored results conclude it. Otherwise checks that the rest can run."""
    from titer.engine.device import best_device, has_fp8

    experiment = _experiment(study, lab)
    # A command that was cut short left work to do, and following it here would only delay that.
    if read_progress(workspace.folder(study.name)).get("state") not in ("running", "interrupted"):
        ending = _follow(experiment)
        if ending[0] != "unfinished":
            return experiment, ending
    experiment.check()
    if study.precision == "fp8" and not on_cluster and not has_fp8(best_device()):
        raise InputError(f"precision: fp8 needs a GPU that has it, not this {lab.machine.device}")
    lab.base.folder(weights=True)
    return None


def _experiment(study: Study, lab: Lab) -> Experiment:
    if isinstance(study, TransferStudy):
        from titer.transfer.experiment import Transfer

        return Transfer(study, lab)
    from titer.erasure.experiment import MarkerErasure
    from titer.erasure.trait_experiment import TraitErasure

    assert isinstance(study, ErasureStudy)
    return TraitErasure(study, lab) if study.trait else MarkerErasure(study, lab)


def _follow(experiment: Experiment) -> Ending:
    """Conduct the study as far as its lab can go."""
    notices = experiment.context.notices
    try:
        experiment.conduct()
    except Stopped as stop:
        notices.insert(0, f"Stopped for your decision. {stop}")
        return "stopped", tuple(stop.choice)
    except (Pending, Damaged) as missing:
        if experiment.lab.executor:
            raise
        stage = (
            f"at the stage “{missing}”"
            if isinstance(missing, Pending)
            else "and has a damaged result"
        )
        notices.insert(0, f"This study is unfinished {stage}. Only what is stored so far is shown.")
        return "unfinished", ()
    return "finished", ()


def _conduct_and_publish(
    study: Study, lab: Lab, workspace: Workspace, concluded: Followed | None = None
) -> Ending:
    found: set[str] = set()
    while True:
        try:
            experiment = concluded[0] if concluded else _experiment(study, lab)
            ending = concluded[1] if concluded else _follow(experiment)
            if study.name.endswith(SMOKE_SUFFIX):
                experiment.context.notices.insert(
                    0, "A smoke run: it tests the set-up, and its figures mean nothing."
                )
            if lab.progress:
                lab.progress.end_stage()
                lab.progress.say("Writing the report ...")
            experiment.context.provenance = _provenance(study, lab, workspace)
            with workspace.publishing(study.name):
                _write_study(study, lab, workspace)
                experiment.publish(workspace.folder(study.name))
            return ending
        except Damaged as error:
            # Found again: this command makes no repairs, or the disk itself is failing.
            if str(error) in found:
                raise
            found.add(str(error))
            concluded = None
            logging.getLogger("titer").warning("%s", error)


def _provenance(study: Study, lab: Lab, workspace: Workspace) -> dict[str, Any]:
    progress = read_progress(workspace.folder(study.name))
    return {
        "model": study.model,
        "revision": lab.base.revision,
        "precision": lab.base.precision,
        "hardware": progress.get("device"),
        "seconds": round(progress.get("seconds", 0)),
        "versions": progress.get("versions"),
    }


def _write_study(study: Study, lab: Lab, workspace: Workspace) -> None:
    resolved = study.model_dump(mode="json") | {
        "precision": lab.base.precision,
        "revision": lab.base.revision,
    }
    text = yaml.safe_dump(resolved, sort_keys=False, allow_unicode=True)
    write_atomically(workspace.folder(study.name) / STUDY_FILE, STUDY_HEADER + text)


@contextlib.contextmanager
def _stopping_on_signals(executor: Executor) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM saves the work in progress; a further Ctrl-C stops at once."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def stop(number: int, frame: Any) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        executor.stop()

    earlier = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def _naming_a_full_disk(workspace: Workspace) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise TiterError(
            f"the disk that holds {workspace.root} is full. Finished results are safe: make room, "
            "and the same command goes on from there"
        ) from None
