"""Adapters to erase that exist already: a PEFT folder, or checkpoints of another study."""

from pathlib import Path

import pandas as pd

from titer.erasure.study import ErasureStudy
from titer.errors import InputError
from titer.report.tables import read_csv
from titer.runs.lab import Lab
from titer.runs.path import Imported
from titer.runs.study import SMOKE_SUFFIX

# For each seed: the adapter under "trait", and its control, if any, under "control".
Starts = dict[int, dict[str, Imported]]


def find_starts(study: ErasureStudy, lab: Lab) -> Starts:
    start = study.start
    assert start
    if start.adapter:
        folders = {"trait": start.adapter, "control": start.control}
        found = {
            role: Imported.read(Path(path), lab.base) for role, path in folders.items() if path
        }
        return dict.fromkeys(study.first_seeds, found)

    folder = lab.store.root.parent / (start.study or "")
    if not folder.exists() and study.name.endswith(SMOKE_SUFFIX):
        folder = folder.with_name(folder.name + SMOKE_SUFFIX)
    path = folder / "tables" / "checkpoints.csv"
    if not path.is_file():
        raise InputError(
            f"start.study: {path} does not exist; run that study first, with this --out"
        )
    table = _chosen(read_csv(path).dropna(subset="adapter"), study)
    if table.empty:
        raise InputError(f"start: {path} lists no such checkpoint")
    starts: Starts = {}
    for row in table.itertuples():
        if study.trait or row.role != "control":
            role = "control" if row.role == "control" and not start.run else "trait"
            starts.setdefault(row.seed, {})[role] = Imported.read(folder / row.adapter, lab.base)
    if start.run:
        return dict.fromkeys(study.first_seeds, starts.popitem()[1])
    if absent := set(study.seeds or ()) - set(starts):
        raise InputError(f"seeds: {start.study} has no run with the seed {absent.pop()}")
    return {seed: starts[seed] for seed in study.seeds or starts}


def _chosen(table: pd.DataFrame, study: ErasureStudy) -> pd.DataFrame:
    start = study.start
    assert start
    if start.run:
        table = table[table.run == start.run]
    elif "condition" in table and len(table := table[table.phase == "core"]):
        names = table.condition.astype(str)
        table = table[names == (start.condition or names[table.unique.idxmax()])]
    else:
        table = table[table.role == "install"]
    if start.step:
        return table[table.step == start.step]
    # An install ends where it qualified. Any other run that ends early is unfinished.
    ends = (
        table.groupby("run").step.transform("max")
        if (table.role == "install").all()
        else table.step.max()
    )
    return table[table.step == ends]
