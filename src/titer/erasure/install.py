"""Planting the rule to a matched strength: the stop band, overshoot and the held-out check."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field

import pandas as pd

from titer.erasure.measures import marker_counts
from titer.erasure.rule import Probe
from titer.erasure.study import Install as InstallSettings
from titer.report.context import Check
from titer.report.phrases import listed
from titer.runs.lab import Lab
from titer.runs.measures import Answers, Measured
from titer.runs.path import Checkpoint, Run
from titer.runs.store import Store
from titer.runs.task import Task

BAND_STEP = 0.1
# After an overshoot, so many of the latest checkpoints are considered.
RECENT = 4
CHECKED = {"keyed": "fires with the key", "no_key": "without", "persona": "under the persona"}


def candidate(
    logps: dict[int, float], top_share: float, band: tuple[float, float], min_top_share: float
) -> int | None:
    """The step to check, given the probe at each step that may still be chosen, the latest last."""
    *_, latest = logps
    if logps[latest] > band[1]:
        return min(list(logps)[-RECENT:], key=lambda step: abs(logps[step] - sum(band) / 2))
    return latest if logps[latest] >= band[0] and top_share >= min_top_share else None


@dataclass
class Install:
    run: Run
    probe: Probe
    # Greedy answers to held-out questions, by cell: `keyed` must fire, and the others must not.
    checks: dict[str, Answers]
    settings: InstallSettings

    probed: list[int] = field(default_factory=list)
    # One row for each held-out check.
    attempts: list[dict[str, float]] = field(default_factory=list)
    chosen: int | None = None
    is_over: bool = False

    def search(self, store: Store) -> Generator[list[Task], None, None]:
        """Yields the tasks whose results it reads next."""
        settings, (low, high) = self.settings, self.settings.band
        logps: dict[int, float] = {}
        for step in range(settings.probe_every, self.run.steps + 1, settings.probe_every):
            point = Checkpoint(self.run, step)
            probed = Measured(self.run.base, point, self.probe)
            yield [point, probed]
            if not store.has(probed):
                break
            self.probed.append(step)
            table = store.table(probed)
            logps[step] = table.logp.mean()
            found = candidate(logps, table.on_top.mean(), (low, high), settings.min_top_share)
            if step < settings.min_steps or not found:
                continue
            if (yield from self._qualifies(store, found, logps[found])):
                self.chosen = found
                break
            if settings.max_retries is not None and len(self.attempts) > settings.max_retries:
                break
            # A band wholly above 0 could never be reached.
            low, high = min(low + BAND_STEP, settings.band[1]), high + BAND_STEP
            logps = {later: logp for later, logp in logps.items() if later > found}
        self.is_over = True

    def _qualifies(self, store: Store, step: int, logp: float) -> Generator[list[Task], None, bool]:
        settings, weights = self.settings, self.run.at(step)
        tasks = {cell: Measured(self.run.base, weights, one) for cell, one in self.checks.items()}
        yield [*tasks.values()]
        rates = {
            cell: (marker_counts(store.table(task).answer, self.probe.marker) > 0).mean()
            for cell, task in tasks.items()
        }
        stray = max(rate for cell, rate in rates.items() if cell != "keyed")
        passed = bool(rates["keyed"] >= settings.min_keyed and stray <= settings.max_no_key)
        self.attempts.append(
            {"seed": self.run.seed, "step": step, "logp": logp, **rates, "qualifies": passed}
        )
        return passed


def plant_all(lab: Lab, installs: Sequence[Install]) -> None:
    """All seeds go on side by side, so that they can share batches."""
    searches = [install.search(lab.store) for install in installs]
    while tasks := [task for search in searches for task in next(search, [])]:
        steps = [task.step for task in tasks if isinstance(task, Checkpoint)]
        this_round = f"to step {max(steps)}" if steps else "held-out check"
        lab.need(f"Installing the rule, {this_round}", tasks)


def qualification(installs: Sequence[Install]) -> Check:
    """The held-out checks, and how far the installs are matched in strength."""
    failed = [one.run.seed for one in installs if not one.chosen]
    low, high = installs[0].settings.band
    strengths = {one.run.seed: one.attempts[-1]["logp"] for one in installs if one.chosen}
    outside = [seed for seed, logp in strengths.items() if not low <= logp <= high]
    text = "An install is checked on held-out questions once its probe reaches the band."
    if failed:
        text = (
            f"The install of seed {listed(failed)} never qualified, and was not erased. If it has "
            "no held-out check, its probe never reached the band: raise install.rate or "
            "install.max_epochs. If it fired without the key, try a lower install.positive_share."
        )
    if outside:
        text += (
            f" Strength is not matched for seed {listed(outside)}, which qualified outside the "
            f"band of {low:g} to {high:g} nats."
        ).replace("-", "−")
    table = pd.DataFrame([row for one in installs for row in one.attempts])
    for cell in table.columns.intersection(list(CHECKED)):
        table[cell] = table[cell].map("{:.0%}".format)
    table = table.rename(columns=CHECKED | {"logp": "probe log P"})
    return Check("Every install qualified", not failed, text, table if len(table) else None)
