"""Jobs on a Ray cluster: one long-lived worker for each GPU, which keeps the base model loaded."""

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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

    def describe(self, token: str) -> tuple[bool, str, Precision]:
        from titer.engine.device import best_device, device_name, fastest_precision

        shared = (self.store.scratch / token).exists()
        return shared, device_name(best_device()), fastest_precision(best_device())

    def run(self, base: Base, job: Job, index: int) -> tuple[int, Exception | None]:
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
            return index, error
        return index, None


class Cluster:
    def __init__(self, ray: Any, store: Store):
        self.ray, self.store = ray, store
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
        shared, devices, precisions = zip(
            *ray.get([actor.describe.remote(token) for actor in self.actors]), strict=True
        )
        if not all(shared):
            raise InputError(
                f"--ray: {shared.count(False)} of {count} workers cannot see {store.root.parent}. "
                "Put the workspace (--out) in a folder that every node mounts at the same path"
            )
        self.machine = Machine(devices[0], bool(gpus), count)
        self.precision: Precision = "bf16" if set(precisions) == {"bf16"} else "fp32"

    def run(self, base: Base, jobs: Sequence[Job], on_progress: OnProgress) -> None:
        from ray.util import ActorPool

        pool, failures = ActorPool(self.actors), []
        for report in self.store.scratch.glob("share-*"):
            report.unlink()
        for index, job in enumerate(jobs):
            pool.submit(
                lambda actor, given: actor.run.options(max_task_retries=ATTEMPTS).remote(*given),
                (base, job, index),
            )
        unfinished = set(range(len(jobs)))
        while pool.has_next():
            try:
                index, failure = pool.get_next_unordered(timeout=1)
                unfinished.remove(index)
                failures += [failure] if failure else []
                on_progress(index, 1.0)
            except TimeoutError:
                pass
            except self.ray.exceptions.RayActorError as error:
                failures.append(
                    TiterError(f"a worker died {ATTEMPTS + 1} times at one job: {error}")
                )
            if failures and not all(isinstance(failure, Damaged) for failure in failures):
                self.stop()
            for report in self.store.scratch.glob("share-*"):
                index = int(report.name.removeprefix("share-"))
                if index in unfinished and (share := report.read_text()):
                    on_progress(index, float(share))
        if failures:
            raise next((one for one in failures if not isinstance(one, Damaged)), failures[0])

    def stop(self) -> None:
        (self.store.scratch / "stop").touch()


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
