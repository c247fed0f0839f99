"""A positive quantity with its uncertainty."""

import math
from collections.abc import Callable, Sequence

from slurm_predict.records.frozen import frozen


@frozen
class Interval:
    """The median and the 90% interval around it."""

    value: float
    low: float
    high: float

    @classmethod
    def around(cls, value: float, factor: float) -> "Interval":
        return cls(value, value / factor, value * factor)

    @classmethod
    def spanning(cls, cases: Sequence["Interval"], mean: Callable[[list[float]], float]) -> "Interval":
        """Return an interval that takes in all the cases, around the `mean` of their values."""
        middle = mean([each.value for each in cases])
        return cls(middle, min(each.low for each in cases), max(each.high for each in cases))

    def __add__(self, other: "Interval | float") -> "Interval":
        """Add two quantities as if their errors moved together, which can only overstate the width."""
        if not isinstance(other, Interval):
            other = Interval(other, other, other)
        return Interval(self.value + other.value, self.low + other.low, self.high + other.high)

    def __mul__(self, other: "Interval | float") -> "Interval":
        """Multiply by a number, or by another quantity whose error is taken to be independent."""
        if not isinstance(other, Interval):
            return Interval(self.value * other, self.low * other, self.high * other)
        value = self.value * other.value
        if not value:
            return Interval(0.0, 0.0, self.high * other.high)
        up = math.hypot(math.log(self.high / self.value), math.log(other.high / other.value))
        if not self.low or not other.low:
            return Interval(value, 0.0, value * math.exp(up))
        down = math.hypot(math.log(self.value / self.low), math.log(other.value / other.low))
        return Interval(value, value / math.exp(down), value * math.exp(up))

    def upper(self, risk: float) -> float:
        """Return the value that is exceeded with probability `risk`.

        The logarithm is given a logistic tail, since runtimes go wrong more often than a normal one allows.
        """
        reach = math.log((1 - risk) / risk) / math.log(0.95 / 0.05)
        return self.value * math.pow(self.high / self.value, reach) if self.value else self.high
