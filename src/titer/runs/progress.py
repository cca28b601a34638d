"""Progress: bars on a terminal, plain lines in a log, and a file that `titer status` reads."""

import json
import math
import time
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from rich import progress as bars
from rich.console import Console

from titer.files import write_atomically

FILE = ".progress.json"
SECONDS_BETWEEN_LINES, SECONDS_BETWEEN_WRITES = 30, 2


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def read_progress(folder: Path) -> dict[str, Any]:
    try:
        return {**json.loads((folder / FILE).read_bytes())}
    except (FileNotFoundError, ValueError, TypeError):
        return {}


class Progress:
    """Work is counted in estimated seconds, so that unlike tasks can share one bar."""

    def __init__(self, folder: Path, device: str, quiet: bool = False):
        self.folder, self.device, self.console = folder, device, Console(stderr=True, quiet=quiet)
        # A command that computes nothing leaves the hardware, versions and time as they were.
        self.record, self.worked = (
            {"device": device, "versions": _versions(), **read_progress(folder)},
            False,
        )
        self.earlier_seconds = self.record.get("seconds", 0)
        self.started = time.monotonic()
        self.title, self.done, self.total = "", 0.0, 0.0
        self.stage_started = self.round_started = self.last_line = self.last_write = self.started
        columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn()
        self.bars = bars.Progress(
            *columns, bars.TaskProgressColumn(), bars.TextColumn("{task.fields[left]}"),
            console=self.console, transient=True, disable=not self.console.is_terminal,
        )  # fmt: skip
        self.bar = self.bars.add_task("", left="", visible=False)
        self.write("running")

    def begin(self, title: str, remaining: float) -> None:
        """Start a stage, or go on with it if it has this title.

        A stage of unknown length goes in rounds, titled "STAGE, ROUND". Each has a bar of its own.
        """
        if _stage(title) != _stage(self.title):
            self.end_stage()
            self.stage_started = time.monotonic()
            self.record.update(device=self.device, versions=_versions())
            self.worked, self.last_write = True, -math.inf
            if self.console.is_terminal:
                self.bars.start()
            else:
                self.say(f"{_stage(title)} ...")
        if title != self.title:
            self.title, self.done, self.round_started = title, 0.0, time.monotonic()
        self.total = self.done + remaining
        self.advance(0)

    def advance(self, seconds: float) -> None:
        self.done += seconds
        now, left = time.monotonic(), f"about {duration(self.seconds_left)} left"
        self.bars.update(
            self.bar, description=self.title, completed=self.share, total=1, left=left, visible=True
        )
        if not self.console.is_terminal and now - self.last_line > SECONDS_BETWEEN_LINES:
            self.say(f"{self.title}: {self.share:.0%}, {left}")
        if now - self.last_write > SECONDS_BETWEEN_WRITES:
            self.write("running")

    @property
    def share(self) -> float:
        return min(self.done / self.total, 1) if self.total else 0

    @property
    def seconds_left(self) -> float:
        # The estimate counts for ten seconds' worth of evidence about the real pace.
        pace = (time.monotonic() - self.round_started + 10) / (self.done + 10)
        return max(self.total - self.done, 0) * pace

    def end_stage(self) -> None:
        if self.title:
            self.bars.update(self.bar, visible=False, refresh=True)
            took = duration(time.monotonic() - self.stage_started)
            self.say(f"{_stage(self.title)}: done in {took}")
            self.title = ""
            self.write("running")

    def close(self, state: str) -> None:
        if self.console.is_terminal:
            self.bars.stop()
        self.write(state)

    def say(self, line: str) -> None:
        self.last_line = time.monotonic()
        self.console.print(line, markup=False, highlight=False, soft_wrap=True)

    def write(self, state: str) -> None:
        self.last_write = time.monotonic()
        self.record.update(
            state=state, stage=self.title, share=self.share, seconds_left=self.seconds_left
        )
        if self.worked:
            self.record["seconds"] = self.earlier_seconds + self.last_write - self.started
        write_atomically(self.folder / FILE, json.dumps(self.record))


def _stage(title: str) -> str:
    return title.partition(", ")[0]


@cache
def _versions() -> dict[str, str | None]:
    found = dict.fromkeys(["titer", "torch", "transformers"])
    for name in found:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found
