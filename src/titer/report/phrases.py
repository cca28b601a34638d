"""Numbers as the report's sentences and tables spell them."""

import math
from collections.abc import Iterable

from titer.report.stats import Interval


def points(interval: Interval) -> str:
    """A difference of two rates, in percentage points."""
    return _signed(interval, 100, 1, "points")


def nats(interval: Interval) -> str:
    return _signed(interval, 1, 2, "nats")


def percent(fraction: float) -> str:
    return "not measured" if math.isnan(fraction) else f"{fraction:.1%}"


def figure(value: float, digits: int = 3, like: float | None = None) -> str:
    """Rounded to significant digits or a whole number; small values are written like 2.5e-3.

    An interval's bounds take the notation of its mean, `like`.
    """
    if value == 0 or abs(value) >= 100:
        return f"{value:,.0f}".replace("-", "−")
    if abs(value if like is None else like) >= 0.1 or math.isnan(value):
        return f"{value:.{digits}g}".replace("-", "−")
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    return f"{float(mantissa):g}".replace("-", "−") + f"e{int(exponent)}"


def fixed(value: float, decimals: int) -> str:
    return f"{value:z.{decimals}f}".replace("-", "−")


def setting(value: float) -> str:
    """A rate or dose as it was planned, such as 1.875e-3."""
    return figure(value, 4)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(items: Iterable[object]) -> str:
    *most, last = map(str, items)
    return f"{', '.join(most)} and {last}" if most else last


def _signed(interval: Interval, scale: float, digits: int, unit: str) -> str:
    if math.isnan(interval.mean):
        return "not measured"
    mean, low, high = (f"{value * scale:+z.{digits}f}".replace("-", "−") for value in interval)
    if math.isnan(interval.low):
        return f"{mean} {unit}"
    return f"{mean} {unit} [{low.lstrip('+')}, {high.lstrip('+')}]"
