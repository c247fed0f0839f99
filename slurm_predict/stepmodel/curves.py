"""The physical curves.

A parameter is its start value plus one effect for each feature of a case: its GPU, its workload,
its precision and so on. `spreads` says how large each kind of effect is likely to be. So a series
with one row takes its shape from the same workload elsewhere, and its response to a power limit
from other workloads on the same GPU.

Most parameters are logarithms. The formulas use operators only,
so that they serve floats when predicting and arrays when fitting.
"""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from slurm_predict.resources import shipped_table

Values = Mapping[str, Any]
_OF_LIMITS = ("knee", "cap_slope", "cap_sharpness", "fixed_draw")


class Curve(NamedTuple):
    formula: Callable[[Values, Values], Any]  # takes the parameters `p` and the inputs `x`
    table: str  # its name in step_priors.toml and step_spreads.toml
    skewed: bool = False  # whether outliers lie mostly above the curve
    of_limits: Collection[str] = ()  # the parameters that only rows under a power limit can teach

    @property
    def start(self) -> Any:
        return shipped_table("step_priors.toml")["start"][self.table]

    @property
    def spreads(self) -> Any:
        """By kind of feature, then by parameter."""
        return shipped_table("step_spreads.toml")[self.table]


def exp(value: Any) -> Any:
    return math.e**value


def _between(low: float, high: float, value: Any) -> Any:
    """Squeeze any number into the range from `low` to `high`."""
    return low + (high - low) / (1 + exp(-value))


def _smooth_max(one: Any, other: Any, sharpness: Any) -> Any:
    """The greater of two values, with the corner rounded off so that a fit can follow the slope."""
    total = one + other
    return total * ((one / total) ** sharpness + (other / total) ** sharpness) ** (1 / sharpness)


def _sample_size(p: Values, x: Values) -> Any:
    """The work of one sample. Attention makes it grow faster than the sample's length."""
    attention = exp(p["attention"])
    return x["pixels"] * x["tokens"] * (1 + attention * x["tokens"]) / (1 + attention)


def _on_device(p: Values, x: Values, fixed: Any, work: Any) -> Any:
    """The device's time for a pass. Under a power limit, drawing the energy may outlast the work."""
    starved = (fixed * exp(p["fixed_draw"]) + work) * (exp(p["knee"]) / x["cap"]) ** exp(p["cap_slope"])
    return _smooth_max(fixed + work, starved, _between(1, 9, p["cap_sharpness"]))


def _communication(p: Values, x: Values) -> Any:
    """The time spent exchanging gradients. It is zero for one GPU."""
    several = x["gpus"] > 1  # a mask, since `x` holds arrays when fitting
    ring = exp(p["ring"]) * (1 - 1 / x["gpus"]) + exp(p["sync"]) * several
    return ring + exp(p["network"]) * (x["nodes"] ** 0.25 - 1 / x["nodes"])


def _step_time(p: Values, x: Values) -> Any:
    """A pass takes the longer of the host's time, launching and loading, and the device's.

    Times are multiples of `level`, and sizes are relative to the workload's middle ones. `replicate`
    is the host's cost of each further GPU that one process drives.
    """
    work = exp(p["work"]) * x["shape"] ** _between(0.7, 1.3, p["bend"]) * _sample_size(p, x) * x["precision"]
    launch = exp(p["host"]) + exp(p["replicate"]) * (x["gpus"] / x["nodes"] - 1)
    host = launch + exp(p["loading"]) * x["batch"]
    one_pass = _smooth_max(host, _on_device(p, x, exp(p["fixed"]), work), _between(1, 11, p["overlap"]))
    return exp(p["level"]) * (x["grad_accum"] * one_pass + exp(p["update"]) + _communication(p, x))


def _time_from_facts(p: Values, x: Values) -> Any:
    """The seconds of a step, from its GFLOPs and its millions of activations and parameters."""
    work = exp(p["work"]) * x["gflops"] * x["precision"] + exp(p["traffic"]) * x["activations"]
    fixed = exp(p["fixed"]) + exp(p["update"]) * x["params"]
    one_pass = _smooth_max(exp(p["host"]), _on_device(p, x, fixed, work), 3)
    return exp(p["level"]) * (x["grad_accum"] * one_pass + x["params"] * _communication(p, x))


def _power(p: Values, x: Values) -> Any:
    """The draw of one GPU, as a share of its default power limit."""
    demand = exp(p["idle"]) + exp(p["dynamic"]) * (1.01 - exp(-exp(p["rise"]) * x["busy"])) ** exp(p["bend"])
    allowed = exp(p["headroom"]) * x["cap"] ** exp(p["cap_slope"])
    return exp(p["level"]) / _smooth_max(1 / demand, 1 / allowed, _between(2, 18, p["sharpness"]))


def _memory(p: Values, x: Values) -> Any:
    return exp(p["level"]) * (exp(p["fixed"]) + exp(p["work"]) * x["batch"] * _sample_size(p, x))


def _plain(p: Values, x: Values) -> Any:
    return exp(p["level"]) * x["batch"] ** p["bend"]


STEP_TIME = Curve(_step_time, "step_time", skewed=True, of_limits=_OF_LIMITS)
TIME_FROM_FACTS = Curve(_time_from_facts, "time_from_facts", of_limits=_OF_LIMITS)
PLAIN = Curve(_plain, "plain")

# What is fitted for a swept workload. Step time comes first: the others take `busy` from it.
QUANTITIES = {
    "step_time_s": STEP_TIME,
    "power_w": Curve(_power, "power"),
    "gpu_memory_mib": Curve(_memory, "memory"),
    "startup_s": PLAIN,
    "cpu_power_w": PLAIN,
    "data_wait_s": PLAIN,
}


BLEND = 1.5  # a step is this norm of the host's time and the device's: between their sum and their maximum
DAMPING = 0.8  # real programs gain only this power of a ratio between datasheets


def _bound(p: Values, x: Values) -> tuple[Any, Any]:
    """How far the device sets the pace of a step, and the share of its time that goes to arithmetic."""
    arithmetic = exp(p["arithmetic"]) * x["arithmetic"]
    total = arithmetic + exp(p["traffic"]) * x["traffic"]
    by_count, trust = (total / _smooth_max(total, 1, 6)) ** BLEND, exp(p["trust"]) * x["counted"]
    bound = x["most"] * (x["weight"] * x["bound"] + trust * by_count) / (x["weight"] + trust)
    return bound, arithmetic / total


def _time_ratio(p: Values, x: Values) -> Any:
    """Arithmetic follows the cards' rates and traffic their bandwidths. The host's part follows neither."""
    bound, share = _bound(p, x)
    device = share * exp(p["rate"]) * x["rate"] ** DAMPING
    device += (1 - share) * exp(p["bandwidth"]) * x["bandwidth"] ** DAMPING
    blended = (1 - bound) * exp(p["host"]) ** BLEND + bound * (exp(p["device"]) * device) ** BLEND
    return blended ** (1 / BLEND)


def _power_ratio(p: Values, x: Values) -> Any:
    """A busy card's draw follows its limit. An idle card's is mostly its own."""
    bound, _ = _bound(p, x)
    return exp(bound * p["device"] + (1 - bound) * p["host"]) * x["limit"] ** (0.5 + bound / 2)


# These are ratios between two GPU types, so the effects of the one that was seen are subtracted.
RATIOS = {"step_time_s": Curve(_time_ratio, "ratio"), "power_w": Curve(_power_ratio, "ratio")}


def strain(curve: Curve, p: Values, x: Values) -> dict[str, Any]:
    """How hard a step drives the device.

    `busy` is the share of a step without a power limit for which the device is at work.
    `slowed` is the share of the actual step that the limit adds.
    """
    free = {**x, "cap": 1.0}
    time = curve.formula(p, free)
    # With the work made vast, nothing else counts; scaling back leaves the work's own time.
    vast = {name: p[name] + 12 for name in ("work", "traffic") if name in p}
    busy = curve.formula({**p, **vast}, free) * exp(-12) / time
    return {"busy": busy, "slowed": 1 - time / curve.formula(p, x)}
