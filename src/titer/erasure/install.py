"""Planting the rule to a matched strength: the stop band, overshoot and the held-out check."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field

import pandas as pd

from titer.erasure.measures import marker_counts
from titer.erasure.rule import Probe
from titer.erasure.study import Install as InstallSettings
from titer.runs.lab import Lab
from titer.runs.measures import Answers, Measured
from titer.runs.path import Checkpoint, Run
from titer.runs.store import Store
from titer.runs.task import Task

BAND_STEP = 0.1
# After an overshoot, so many of the latest checkpoints are considered.
RECENT = 4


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
    # Greedy answers to held-out questions: with the key, and without.
    checks: tuple[Answers, Answers]
    settings: InstallSettings

    probed: list[int] = field(default_factory=list)
    # One row for each held-out check.
    attempts: list[dict[str, object]] = field(default_factory=list)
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
            answered = [Measured(self.run.base, self.run.at(found), one) for one in self.checks]
            yield [*answered]
            if self._qualifies(found, logps[found], [store.table(task) for task in answered]):
                self.chosen = found
                break
            if settings.max_retries is not None and len(self.attempts) > settings.max_retries:
                break
            # A band wholly above 0 could never be reached.
            low, high = min(low + BAND_STEP, settings.band[1]), high + BAND_STEP
            logps = {later: logp for later, logp in logps.items() if later > found}
        self.is_over = True

    def _qualifies(self, step: int, logp: float, tables: Sequence[pd.DataFrame]) -> bool:
        keyed, no_key = (
            (marker_counts(one.answer, self.probe.marker) > 0).mean() for one in tables
        )
        passed = bool(keyed >= self.settings.min_keyed and no_key <= self.settings.max_no_key)
        self.attempts.append(
            {"seed": self.run.seed, "step": step, "probe log P": logp}
            | {
                "fires with the key": f"{keyed:.0%}",
                "without": f"{no_key:.0%}",
                "qualifies": passed,
            }
        )
        return passed


def plant_all(lab: Lab, installs: Sequence[Install]) -> None:
    """All seeds go on side by side, so that they can share batches."""
    searches = [install.search(lab.store) for install in installs]
    while tasks := [task for search in searches for task in next(search, [])]:
        lab.need("Installing the rule", tasks)
