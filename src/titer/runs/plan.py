"""What a study will run, what of it is done, and what the rest will cost."""

from typing import Any

from titer.engine.adapters import parameter_count
from titer.runs.experiment import Experiment, Student
from titer.runs.jobs import Backlog
from titer.runs.path import Checkpoint, Run, State
from titer.runs.study import Budget
from titer.runs.task import Task

# Weights are fp32, and a state adds the optimizer's two moments.
BYTES_PER_PARAMETER = {Checkpoint: 4, State: 12}


def describe_run(experiment: Experiment, student: Student) -> dict[str, Any]:
    run, at_end = student.run, student.progress_at(student.run.steps)
    last = student.at(run.steps)
    return {
        "run": student.name,
        "role": student.role,
        "seed": student.seed,
        "steps": at_end.pop("step"),
        **at_end,
        "rate": run.schedule.peak,
        "done": not student.labels.get("provisional")
        and last is not None
        and experiment.store.has(last),
        "provisional": False,
        **student.labels,
    }


def plan_of(experiment: Experiment, budget: Budget) -> dict[str, Any]:
    throughput, dims = experiment.lab.throughput(), experiment.base.dimensions()
    counted: set[Task] = set()
    reached: dict[tuple[Any, ...], int] = {}
    phases, sources = [], set()
    for name, tasks in experiment.phases().items():
        backlog = Backlog(experiment.store, tasks, assumed=counted)
        work = [task.work for task in backlog.tasks]
        for run, course in backlog.courses.items():
            # A later phase goes on from an earlier one's end.
            work += course.work(experiment.store, reached.get(_path(run), 0))
            reached[_path(run)] = max(course.wanted)
        counted |= backlog.missing
        hours = throughput.seconds(work) / 3600
        sources |= {throughput.sources[activity] for activity, tokens in work if tokens}
        dollars = hours * budget.dollars_per_hour
        phases.append(
            {"phase": name, "hours": hours, "dollars": dollars, "tasks": len(backlog.missing)}
        )
    disk = sum(
        BYTES_PER_PARAMETER[type(task)] * parameter_count(task.on.shape, dims)
        for task in counted
        if isinstance(task, Checkpoint | State)
    )
    return {
        "runs": [describe_run(experiment, student) for student in experiment.students()],
        "phases": phases,
        "hours": sum(phase["hours"] for phase in phases),
        "dollars": sum(phase["dollars"] for phase in phases),
        "disk_gb": disk / 1e9,
        "estimated_from": sorted(sources),
        **experiment.facts(),
    }


def _path(run: Run) -> tuple[Any, ...]:
    schedule = run.schedule
    return run.lineage, schedule.but(steps=0) if schedule.decay == "constant" else schedule
