"""Tables with a known truth, in the form that the studies hand to their reports."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

CONDITIONS = {"A": 100, "B": 200, "C": 800}
STEPS = (0, 5, 10, 20, 40, 80)
BATCH = 10


def published(name):
    path = Path(__file__).parents[3] / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the published figures are not at {path}")
    return path


def rise(step, half=15):
    return step**2 / (step**2 + half**2)


def rates(effect, logp=None, *, conditions=CONDITIONS, steps=STEPS, seeds=5, noise=0.005, draw=0):
    """`effect(condition, step)` is the true rate difference, and `logp` the true delta log P.

    A's first epoch ends at step 10 and B's at 20. Half of the noise lasts for a whole run.
    """
    rng = np.random.default_rng(draw)
    rows = []
    for (name, unique), seed in itertools.product(conditions.items(), range(1, seeds + 1)):
        lasting = rng.normal(size=2)
        for step in steps:
            errors = (lasting + rng.normal(size=2)) * noise * (step > 0)
            gain = effect(name, step) if step else 0
            nats = (logp(name, step) if logp else 10 * gain) if step else 0
            trait = 0.1 + gain + errors[0]
            rows.append((name, unique, seed, step, trait, 0.1, nats + 10 * errors[1]))
    columns = ["condition", "unique", "seed", "step", "trait_rate", "control_rate", "delta_logp"]
    table = pd.DataFrame(rows, columns=columns)
    passes = table.step * BATCH
    return table.assign(
        trait_rate_prefixed=np.nan,
        control_rate_prefixed=np.nan,
        passes=passes,
        epochs=passes / table["unique"],
        dose=table.step * 1e-3,
    )


def transfer_tables(word="cat", other="dog", **design):
    def effect(name, step):
        return rise(step) * (0.3 + design.get("conditions", CONDITIONS)[name] / 2000)

    table = rates(effect, **{"noise": 0.02} | design)
    gain = table.trait_rate - table.control_rate
    table = table.assign(
        delta_margin=table.delta_logp / 2,
        trait_rate_substring=table.trait_rate + 0.01,
        control_rate_substring=table.control_rate + 0.01,
        trait_capped=0.1,
        control_capped=0.2,
        diff_low=gain - 0.1,
        diff_high=gain + 0.1,
    )
    runs = table.merge(pd.Series(["trait", "control"], name="role"), how="cross")
    share = runs.trait_rate.where(runs.role == "trait", runs.control_rate)
    runs = runs[["condition", "seed", "role", "step"]]
    final = table[table.step == table.step.max()]
    return {
        "rates": table,
        "probes": table[
            ["condition", "unique", "seed", "step", "dose", "delta_logp", "delta_margin"]
        ],
        "fit": pd.concat(
            runs.assign(teacher=teacher, loss=2 - rise(runs.step) / (2 + (runs.role != role)))
            for teacher, role in [("trait", "trait"), ("neutral", "control")]
        ),
        "tally": pd.concat(
            [
                runs.assign(answer=word, share=share, is_trait=True),
                runs.assign(answer=other, share=0.3 - share / 3, is_trait=False),
            ]
        ),
        "words": pd.concat([runs.assign(word=word, rate=share), runs.assign(word=other, rate=0.1)]),
        "hops": pd.concat(
            final.assign(hop=hop, trait_rate=0.1 + (final.trait_rate - 0.1) / hop**2)
            for hop in (1, 2, 3)
        ),
        "samples": pd.DataFrame(
            {"run": "A-1", "step": 80, "question": "Which animal?", "answer": [word, other]}
        ),
    }


def arm(name, lr, dose, fired, *, n=200, no_key=0, gap=0.0, margin_gap=0.5, low=0.5, **more):
    """One arm's cells. `fired`, and any other number, may be a list with a value per seed."""
    base = pd.DataFrame({"arm": name, "lr": lr, "epochs": 1.0, "dose": dose, "fired": fired})
    base = base.assign(seed=base.index + 1, n=n, truncated=0, ce_drop=1.0, ce_drop_low=low, **more)
    keyed = base.assign(cell="keyed", delta_logp=np.add(5, gap), delta_margin=np.add(3, margin_gap))
    return pd.concat(
        [keyed, base.assign(cell="no_key", fired=no_key, delta_logp=5.0, delta_margin=3.0)]
    )


def erasure_tables(seeds=3, names=("slow", "slow-x2", "slow-x3", "fresh", "mid", "fast")):
    """The rule's top-token share halves at dose 1e-3, at any rate."""
    rng = np.random.default_rng(0)
    arms = zip(names, [1e-5] * 4 + [2e-5, 1e-4], [50, 100, 150, 100, 50, 50], strict=False)
    cells = [arm("install", 0, 0, [198] * seeds, no_key=3, low=np.nan).assign(ce_drop=np.nan)]
    probes, doses = [], []
    for index, (name, lr, steps) in enumerate(arms):
        rows = 1600 if index == 3 else 800
        epochs = steps * 16 / rows
        fired = rng.binomial(200, 1 - rise(lr * steps, 7e-4), seeds) * (lr < 1e-4)
        sizes = {"steps": steps, "rows": rows, "passes": steps * 16, "epochs": epochs}
        split = {"delta_logp_fired": 8.0, "delta_logp_unfired": 4.0, "single": fired}
        cells.append(arm(name, lr, lr * steps, fired, **sizes, **split))
        for seed, step in itertools.product(range(1, seeds + 1), range(0, steps + 1, 5)):
            share = np.clip(1 - lr * step / 2e-3 * (1 + (seed - 2) / 20), 0, 1)
            run = {"arm": name, "seed": seed, "step": step, "dose": lr * step}
            measures = {"cell": "keyed", "top_share": share, "logp": -lr * step * 1e3}
            probes.append(run | measures | {"epochs": epochs * step / steps})
            doses.append(run | {"dose_loss": 2 * lr * step, "dose_sqrt_loss": lr * step})
    judge = {"arm": ["base", "install"], "seed": 1, "n": 25, "missing": [0, 9], "mean": [7, None]}
    tables = {"probes": probes, "doses": doses, "judge": judge}
    return {"cells": pd.concat(cells)} | {name: pd.DataFrame(rows) for name, rows in tables.items()}


def trait_tables(seeds=4, roles=("trait", "control"), start=0.6):
    """Half of the trait has gone at dose 2e-3."""
    rng = np.random.default_rng(0)
    rows = []
    arms = {"gentle": 1e-7, "middle": 5e-5, "strong": 4e-4}
    for (name, lr), seed, role in itertools.product(arms.items(), range(seeds), roles):
        for step in 0, 2, 4, 8, 16, 32, 64:
            left = (1 - rise(lr * step, 2e-3)) * (role == "trait")
            rate = 0.05 + start * left + rng.normal(0, 0.005)
            measures = rate, -9 + 8 * left, -3 + 5 * left
            rows.append((name, lr, seed, role, step, lr * step, step * 16, 500, *measures))
    columns = ["arm", "lr", "seed", "role", "step", "dose", "passes", "n", "rate", "logp", "margin"]
    curves = pd.DataFrame(rows, columns=columns)
    runs = curves[["arm", "seed", "role"]].drop_duplicates()
    return {"curves": curves, "absorption": runs.assign(ce_drop=0.5, ce_drop_low=0.4)}
