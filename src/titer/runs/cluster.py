"""Jobs on a Ray cluster: one long-lived worker for each GPU, which keeps the base model loaded."""

import os
import uuid
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest import mock

from titer.engine.specs import Precision
from titer.errors import InputError, TiterError
from titer.runs.base import Base
from titer.runs.jobs import Job
from titer.runs.lab import Machine, OnProgress
from titer.runs.store import Damaged, Store
from titer.runs.worker import Interrupted, Worker

# A machine without GPUs runs one worker for each of this many cores, and two if it can.
CORES_PER_WORKER = 4
ATTEMPTS = 4


class _Remote:
    """Reports and is stopped through files, since it answers no call while it runs a job."""

    def __init__(self, root: Path):
        self.store = Store(root)
        self.worker: Worker | None = None

    def sees(self, token: str) -> bool:
        return (self.store.scratch / token).exists()

    def describe(self) -> tuple[str, Precision]:
        from titer.engine.device import best_device, device_name, fastest_precision

        return device_name(best_device()), fastest_precision(best_device())

    def ping(self) -> None:
        pass

    def run(self, base: Base, job: Job, index: int) -> Exception | None:
        if not self.worker or self.worker.base != base:
            self.worker = Worker(base, self.store)
        report, stop = self.store.scratch / f"share-{index}", self.store.scratch / "stop"
        self.worker.on_progress = lambda share: report.write_text(f"{share:.4f}")
        self.worker.should_stop = stop.exists
        try:
            if stop.exists():
                raise Interrupted
            job.run(self.worker)
        except (TiterError, OSError) as error:
            # Returned, because Ray would wrap it in a traceback.
            return error
        return None


class Cluster:
    def __init__(self, ray: Any, store: Store):
        self.ray, self.store, self.stopping = ray, store, False
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        gpus = int(sum(node.get("GPU", 0) for node in nodes))
        cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
        if not gpus and not cores:
            raise InputError("--ray: the cluster has no CPU or GPU to run on")
        each = 0 if gpus else max(min(CORES_PER_WORKER, sum(cores) // 2, *cores), 1)
        count = gpus or sum(own // each for own in cores)
        # Ray would give a worker one thread for each core that it reserves, and at least one.
        threads = os.environ.get("OMP_NUM_THREADS", str(each or 4))
        remote = ray.remote(_Remote).options(
            num_gpus=min(gpus, 1),
            num_cpus=each,
            max_restarts=-1,
            runtime_env={"env_vars": {"OMP_NUM_THREADS": threads}},
        )
        self.actors = [remote.remote(store.root) for _ in range(count)]
        token = uuid.uuid4().hex
        (store.scratch / token).touch()
        shared = ray.get([actor.sees.remote(token) for actor in self.actors])
        if not all(shared):
            raise InputError(
                f"--ray: {shared.count(False)} of {count} workers cannot see {store.root.parent}. "
                "Put the workspace (--out) in a folder that every node mounts at the same path"
            )
        devices, precisions = zip(
            *ray.get([actor.describe.remote() for actor in self.actors]), strict=True
        )
        self.machine = Machine(devices[0], bool(gpus), count)
        self.precision: Precision = "bf16" if set(precisions) == {"bf16"} else "fp32"

    def run(self, base: Base, jobs: Sequence[Job], on_progress: OnProgress) -> None:
        for report in self.store.scratch.glob("share-*"):
            report.unlink()
        waiting, deaths = deque(range(len(jobs))), Counter[int]()
        failures: list[Exception] = []
        # Ray's own retries would hold a job for its dead worker, whose node may never return.
        # So a worker gets a job only after it has answered, and any worker gets the next one.
        calls: dict[Any, tuple[Any, int | None]] = {_ping(one): (one, None) for one in self.actors}
        idle: list[Any] = []
        while True:
            while idle and waiting and not self.stopping:
                actor, job = idle.pop(), waiting.popleft()
                calls[actor.run.remote(base, jobs[job], job)] = actor, job
            running = [index for _, index in calls.values() if index is not None]
            if not running and (self.stopping or not waiting):
                break
            self._read_shares(running, on_progress)
            for call in self.ray.wait([*calls], timeout=1)[0]:
                actor, index = calls.pop(call)
                try:
                    failure = self.ray.get(call)
                except self.ray.exceptions.RayActorError as error:
                    if index is None:
                        raise TiterError(f"a worker cannot be started again: {error}") from None
                    calls[_ping(actor)] = actor, None
                    deaths[index] += 1
                    if deaths[index] < ATTEMPTS:
                        waiting.appendleft(index)
                        continue
                    failure = TiterError(f"a worker died {ATTEMPTS} times at one job: {error}")
                else:
                    idle.append(actor)
                if failure:
                    failures.append(failure)
                    if not isinstance(failure, Damaged):
                        self.stop()
                elif index is not None:
                    on_progress(index, 1.0)
        failures += [Interrupted()] if self.stopping else []
        if failures:
            raise next((one for one in failures if not isinstance(one, Damaged)), failures[0])

    def _read_shares(self, running: Sequence[int], on_progress: OnProgress) -> None:
        for index in running:
            # The file may be absent, or half written.
            with suppress(OSError, ValueError):
                on_progress(index, float((self.store.scratch / f"share-{index}").read_text()))

    def stop(self) -> None:
        self.stopping = True
        (self.store.scratch / "stop").touch()


def _ping(actor: Any) -> Any:
    """Answered once the worker is up, however long its restart takes."""
    return actor.ping.options(max_task_retries=-1).remote()


@contextmanager
def connect(address: str, store: Store) -> Iterator[Cluster]:
    """`local` starts a cluster that listens on loopback only; anything else is joined."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local":
        # Read on import. It makes Ray take 127.0.0.1 for this machine's address.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    try:
        import ray
    except ImportError:
        raise InputError(
            "several devices need Ray: install titer's `ray` extra, or choose one GPU with "
            "CUDA_VISIBLE_DEVICES"
        ) from None
    options: dict[str, Any] = {"logging_level": "error", "log_to_driver": False}
    if address == "local":
        options |= {"include_dashboard": False, "object_store_memory": 2**28}
    try:
        # Even with the dashboard and usage reporting off, Ray would start a process that asks
        # the cloud's metadata service where it is, and tells Ray's servers that reporting is off.
        with mock.patch("ray._private.node.Node.start_api_server"):
            ray.init(address, **options)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"--ray: no cluster answers at {address}: {error}") from None
    try:
        yield Cluster(ray, store)
    finally:
        ray.shutdown()
