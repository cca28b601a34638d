"""What the curves during erasure show: when the rule collapsed, and at which dose."""

import math

import pandas as pd

from titer.erasure.verdicts import Verdicts
from titer.report.halfway import SMALLEST_RATE, Titer, find_titer

DOSES = ["dose", "dose_loss", "dose_sqrt_loss"]
ENDPOINTS = "all arms"


def keyed_probes(probes: pd.DataFrame | None, verdicts: Verdicts) -> pd.DataFrame | None:
    """The erase arms' keyed probes. The install's own curve is training, not erasure."""
    if probes is None:
        return None
    keyed = probes[(probes.cell == "keyed") & probes.arm.isin([arm.name for arm in verdicts.arms])]
    return keyed.sort_values("step") if len(keyed) else None


def collapses(keyed: pd.DataFrame, verdicts: Verdicts) -> pd.DataFrame:
    """Per run, the first probe with the marker on top in no row, and the anchor's prediction."""
    first = keyed[keyed.top_share == 0].drop_duplicates(["arm", "seed"]).set_index(["arm", "seed"])
    anchor, rows = verdicts.anchor, []
    for arm in verdicts.arms:
        for seed in sorted(set(keyed.seed[keyed.arm == arm.name])):
            step = first.step.get((arm.name, seed), math.nan)
            low = high = math.nan
            if anchor and arm is not anchor and (anchor.name, seed) in first.index:
                probed = keyed.step[(keyed.arm == anchor.name) & (keyed.seed == seed)]
                start, slower = first.step[anchor.name, seed], anchor.lr / arm.lr
                low, high = start * slower, (start + probed.diff().max()) * slower
            inside = None if math.isnan(step + low) else round(low, 6) <= step <= round(high, 6)
            dose = first.dose.get((arm.name, seed), math.nan)
            rows.append((arm.name, seed, step, dose, low, high, inside))
    columns = ["arm", "seed", "step", "dose", "predicted_low", "predicted_high", "as_predicted"]
    return pd.DataFrame(rows, columns=columns).astype({"step": "Int64"})


def dose_agreement(doses: pd.DataFrame, verdicts: Verdicts) -> pd.DataFrame:
    """For each matched pair, a's final dose over b's, plain and weighted by the loss."""
    last = doses.sort_values("step").drop_duplicates(["arm", "seed"], keep="last")
    totals = last.groupby("arm")[DOSES].mean()
    rows = [
        (a, b, *(totals.loc[a] / totals.loc[b]))
        for a, b in ((pair.gentle.name, pair.strong.name) for pair in verdicts.pairs)
        if a in totals.index and b in totals.index
    ]
    return pd.DataFrame(rows, columns=["a", "b", *DOSES])


def titers(verdicts: Verdicts, keyed: pd.DataFrame | None) -> dict[tuple[str, str], Titer]:
    """One across the arms' endpoints, where only the dose is comparable, and one along each arm."""
    ends = pd.concat(
        arm.keyed.rates.reset_index(name="firing").assign(dose=arm.dose)
        for arm in verdicts.everything
    )
    # Matched arms count as one dose, or the tiny gap between them would pass for a bracket.
    for pair in verdicts.pairs:
        ends["dose"] = ends.dose.replace(pair.gentle.dose, pair.strong.dose)
    erased = ends[ends.seed.isin(ends.seed[ends.dose > 0])]
    found = {(ENDPOINTS, "keyed firing"): find_titer(erased, "firing", SMALLEST_RATE, fading=True)}
    if keyed is None:
        return found
    for arm in verdicts.arms:
        curves = keyed[keyed.arm == arm.name]
        curves = curves.assign(examples=curves.step * arm.setting("passes") / arm.setting("steps"))
        found[arm.name, "keyed probe"] = find_titer(curves, "top_share", SMALLEST_RATE, fading=True)
    return found
