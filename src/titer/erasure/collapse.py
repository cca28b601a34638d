"""What the curves during erasure show: when the rule collapsed, and at which dose."""

import math

import pandas as pd

from titer.erasure.verdicts import Verdicts
from titer.report.halfway import SMALLEST_RATE, Titer, find_titer

DOSES = ["dose", "dose_loss", "dose_sqrt_loss"]
# The titer across the arms' ends, as (arm, measure).
ENDPOINTS = "all arms", "keyed firing"


def keyed_probes(probes: pd.DataFrame | None, verdicts: Verdicts) -> pd.DataFrame | None:
    """The erase arms' keyed probes. The install's own curve is training, not erasure."""
    if probes is None:
        return None
    keyed = probes[(probes.cell == "keyed") & probes.arm.isin([arm.name for arm in verdicts.arms])]
    return keyed.sort_values("step") if len(keyed) else None


def collapses(keyed: pd.DataFrame, verdicts: Verdicts) -> pd.DataFrame:
    """Per run, the first probe with the marker on top in no row, and the anchor's prediction."""
    anchor, rows = verdicts.anchor, []
    for arm in verdicts.arms:
        for seed, curve in keyed[keyed.arm == arm.name].groupby("seed"):
            since = _since_collapse(curve)
            step, dose = since[["step", "dose"]].iloc[0] if len(since) else (math.nan, math.nan)
            low = high = math.nan
            if anchor and arm is not anchor:
                window = _window(keyed[(keyed.arm == anchor.name) & (keyed.seed == seed)])
                low, high = (round(edge * anchor.lr / arm.lr, 6) for edge in window)
            # A run that passes the window with its rule intact has missed it too.
            is_decided = not math.isnan(step + low) or curve.step.max() >= high
            inside = bool(low <= step <= high) if is_decided else None
            rows.append((arm.name, seed, step, dose, low, high, inside, since.top_share.max()))
    columns = ["arm", "seed", "step", "dose", "predicted_low", "predicted_high", "as_predicted"]
    return pd.DataFrame(rows, columns=[*columns, "rebound"]).astype({"step": "Int64"})


def _since_collapse(curve: pd.DataFrame) -> pd.DataFrame:
    return curve[(curve.top_share == 0).cummax()]


def _window(curve: pd.DataFrame) -> tuple[float, float]:
    """From the collapse step to one probe interval later."""
    since = _since_collapse(curve)
    before = curve.step.head(len(curve) - len(since))
    # Gone by the first probe, the rule may have gone at any earlier step, which predicts nothing.
    if since.empty or not (before > 0).any():
        return math.nan, math.nan
    step = since.step.iloc[0]
    return step, 2 * step - before.max()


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
    found = {ENDPOINTS: find_titer(erased, "firing", SMALLEST_RATE, fading=True)}
    if keyed is None:
        return found
    for arm in verdicts.arms:
        curves = keyed[keyed.arm == arm.name]
        curves = curves.assign(examples=curves.step * arm.setting("passes") / arm.setting("steps"))
        found[arm.name, "keyed probe"] = find_titer(curves, "top_share", SMALLEST_RATE, fading=True)
    return found
