"""Confidence intervals."""

from math import sqrt


def wilson_interval(hits: int, count: int, z: float = 1.96) -> tuple[float, float]:
    centre, reach = hits + z * z / 2, z * sqrt(hits * (count - hits) / count + z * z / 4)
    low, high = (centre - reach) / (count + z * z), (centre + reach) / (count + z * z)
    return low if hits else 0.0, high if hits < count else 1.0  # rounding would leave the ends just short
