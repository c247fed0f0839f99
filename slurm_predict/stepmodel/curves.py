"""The physical curves, and what is believed of their parameters before any measurement.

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

Values = Mapping[str, Any]


class Curve(NamedTuple):
    formula: Callable[[Values, Values], Any]  # takes the parameters `p` and the inputs `x`
    start: Mapping[str, float]
    spreads: Mapping[str, Mapping[str, float]]  # by kind of feature, then by parameter
    skewed: bool = False  # whether outliers lie mostly above the curve
    of_limits: Collection[str] = ()  # the parameters that only rows under a power limit can teach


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


_CAP_START = {"knee": -0.7, "cap_slope": 0.7, "cap_sharpness": -0.5, "fixed_draw": -0.7}


def _cap(scale: float) -> dict[str, float]:
    return {"knee": 0.25 * scale, "cap_slope": 0.5 * scale, "cap_sharpness": scale, "fixed_draw": scale}


def _links(scale: float) -> dict[str, float]:
    return {"ring": scale, "sync": scale, "network": scale, "replicate": scale}


_FREE = 100  # leaves a workload's level free, or a GPU would be blamed for the size of what ran on it
_HOST = {"host": 0.3, "loading": 1.0}
_CPU_SLOPES = ("cpus", "cpu_freq_mhz", "loader_workers", "host_memory_mib")

STEP_TIME = Curve(
    _step_time,
    {
        "level": -2.0,
        "work": 0.0,
        "fixed": -2.3,
        "host": -1.8,
        "loading": -3.0,
        "update": -4.0,
        "bend": 0.0,
        "overlap": -0.5,
        "attention": -2.5,
        "ring": -2.7,
        "sync": -3.0,
        "network": -2.5,
        "replicate": -3.5,
        **_CAP_START,
    },
    {
        "site": {"level": 3, "fixed": 0.5, "host": 0.5, "overlap": 1, "bend": 0.2, **_cap(1), **_links(1)},
        "gpu": {
            "level": 0.3,
            "work": 0.8,
            "fixed": 0.5,
            "host": 0.3,
            "bend": 0.1,
            **_cap(0.7),
            **_links(0.7),
        },
        "precision": {"work": 0.7, "fixed": 0.4, "host": 0.15, "ring": 0.4},
        "node_type": {"level": 0.2, "work": 0.2, **_HOST, "ring": 0.4, "network": 0.4},
        "storage": {"loading": 1.5},
        "option": {"work": 0.2},
        **{f"{name} slope": {"work": 0.3, **_HOST} for name in _CPU_SLOPES},
        "workload": {
            "level": _FREE,
            "work": 1,
            "fixed": 1.2,
            "host": 1.5,
            "loading": 1.2,
            "update": 1.2,
            "bend": 0.3,
            "overlap": 1,
            "attention": 1.2,
            **_cap(0.7),
            **_links(1.2),
        },
        "workload dataset": {"level": 0.5, "work": 0.7, "fixed": 0.5, "host": 0.5, "loading": 1, "bend": 0.2},
        "workload gpu": {"work": 0.2, "fixed": 0.3, "host": 0.15, **_links(0.2)},
        "workload precision": {"work": 0.4, "fixed": 0.3, "host": 0.1, "ring": 0.3},
        "workload node_type": {"work": 0.1, "host": 0.1, "loading": 0.5},
        "workload storage": {"loading": 1},
        "workload option": {"work": 0.15, "fixed": 0.3, "host": 0.15},
        **{f"workload {name} slope": {"work": 0.15, "host": 0.15, "loading": 0.5} for name in _CPU_SLOPES},
        **{f"workload {name} slope": {"work": 0.2} for name in ("seq_len", "input_size")},
        "series": {
            "work": 0.1,
            "fixed": 0.2,
            "host": 0.15,
            "loading": 0.2,
            "bend": 0.1,
            "overlap": 0.25,
            **_cap(0.2),
            **_links(0.1),
        },
    },
    skewed=True,
    of_limits=_CAP_START.keys(),
)

TIME_FROM_FACTS = Curve(
    _time_from_facts,
    {
        "level": 0.0,
        "work": -10.0,
        "traffic": -9.5,
        "fixed": -5.5,
        "update": -10.5,
        "host": -4.2,
        "ring": -10.0,
        "sync": -11.0,
        "network": -10.5,
        **_CAP_START,
    },
    {
        "site": {
            "level": 2,
            "work": 1,
            "traffic": 1,
            "fixed": 1,
            "update": 1,
            "host": 0.7,
            "ring": 1.5,
            "network": 1.5,
            **_cap(1),
        },
        "gpu": {"level": 0.7, "work": 0.7, "traffic": 0.5, "host": 0.3, "ring": 1, "network": 1, **_cap(0.7)},
        "precision": {"work": 0.6, "traffic": 0.4},
        "node_type": {"level": 0.2},
        "storage": {"level": 0.1},
        "option": {"work": 0.3, "traffic": 0.3},
        **{f"{name} slope": {"level": 0.2} for name in _CPU_SLOPES},
        **{f"{name} slope": {"work": 0.1, "traffic": 0.2} for name in ("seq_len", "input_size", "params_m")},
        "workload": {"level": 0.1},
    },
    of_limits=_CAP_START.keys(),
)

POWER = Curve(
    _power,
    {
        "level": 0,
        "idle": -1.3,
        "dynamic": -0.4,
        "rise": 0.8,
        "bend": 0,
        "headroom": 0,
        "cap_slope": 0,
        "sharpness": 0,
    },
    {
        "site": {
            "idle": 0.5,
            "dynamic": 0.5,
            "rise": 0.7,
            "bend": 0.5,
            "headroom": 0.1,
            "cap_slope": 0.1,
            "sharpness": 1,
        },
        "gpu": {
            "level": 0.03,
            "idle": 0.3,
            "dynamic": 0.2,
            "rise": 0.3,
            "bend": 0.2,
            "cap_slope": 0.05,
            "sharpness": 0.7,
        },
        "precision": {"dynamic": 0.15},
        "workload": {
            "level": 0.05,
            "idle": 0.15,
            "dynamic": 0.6,
            "rise": 0.7,
            "bend": 0.5,
            "cap_slope": 0.05,
        },
        "workload dataset": {"idle": 0.15, "dynamic": 0.2, "bend": 0.2},
        "series": {"level": 0.02, "idle": 0.08, "dynamic": 0.15, "rise": 0.3, "bend": 0.3, "cap_slope": 0.04},
    },
)

MEMORY = Curve(
    _memory,
    {"level": 9.0, "fixed": -1.0, "work": 0.0, "attention": -2.5},
    {
        "site": {"level": 2},
        "gpu": {"fixed": 0.2, "work": 0.03},
        "precision": {"fixed": 0.1, "work": 0.3},
        "workload": {"level": _FREE, "fixed": 1.5, "work": 1, "attention": 1.2},
        "workload dataset": {"work": 0.5},
        "workload precision": {"fixed": 0.2, "work": 0.2},
        "workload option": {"fixed": 0.4, "work": 0.4},
        "workload gpus slope": {"fixed": 0.4},
        "series": {"fixed": 0.2, "work": 0.05},
    },
)

PLAIN = Curve(
    _plain,
    {"level": 0.0, "bend": 0.0},
    {
        "site": {"level": 10},
        **{kind: {"level": 0.5} for kind in ("gpu", "node_type", "workload storage")},
        "storage": {"level": 2},
        **{f"{name} slope": {"level": 0.6} for name in (*_CPU_SLOPES, "gpus")},
        **{f"workload {name} slope": {"level": 0.3} for name in _CPU_SLOPES},
        "workload": {"level": 0.8, "bend": 0.15},
        "series": {"level": 0.3, "bend": 0.05},
    },
)

# What is fitted for a swept workload. Step time comes first: the others take `busy` from it.
QUANTITIES = {
    "step_time_s": STEP_TIME,
    "power_w": POWER,
    "gpu_memory_mib": MEMORY,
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
    return x["most"] * (x["weight"] * x["bound"] + trust * by_count) / (
        x["weight"] + trust
    ), arithmetic / total


def _time_ratio(p: Values, x: Values) -> Any:
    """Arithmetic follows the cards' rates and traffic their bandwidths. The host's part follows neither."""
    bound, share = _bound(p, x)
    device = share * exp(p["rate"]) * x["rate"] ** DAMPING
    device += (1 - share) * exp(p["bandwidth"]) * x["bandwidth"] ** DAMPING
    return ((1 - bound) * exp(p["host"]) ** BLEND + bound * (exp(p["device"]) * device) ** BLEND) ** (
        1 / BLEND
    )


def _power_ratio(p: Values, x: Values) -> Any:
    """A busy card's draw follows its limit. An idle card's is mostly its own."""
    bound, _ = _bound(p, x)
    return exp(bound * p["device"] + (1 - bound) * p["host"]) * x["limit"] ** (0.5 + bound / 2)


# These are ratios between two GPU types, so the effects of the one that was seen are subtracted.
_RATIO_START = {"arithmetic": 0, "traffic": 0, "trust": 1, "host": 0, "device": 0, "rate": 0, "bandwidth": 0}
_RATIO_SPREADS = {
    "site": {"arithmetic": 0.5, "traffic": 0.5, "trust": 0.7},
    "gpu": {"host": 0.4, "device": 0.1, "rate": 0.1, "bandwidth": 0.1},
    "unlisted gpu": {"host": 0.4, "device": 2, "rate": 0.5, "bandwidth": 0.5},
    "precision": {"device": 0.05, "rate": 0.1, "bandwidth": 0.1},
}
RATIOS = {
    "step_time_s": Curve(_time_ratio, _RATIO_START, _RATIO_SPREADS),
    "power_w": Curve(_power_ratio, _RATIO_START, _RATIO_SPREADS),
}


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
