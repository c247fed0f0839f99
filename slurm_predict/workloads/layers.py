"""The layer proxy: a model's distinct convolution and dense layers, each timed alone.

Libraries choose another algorithm from one batch size to the next, so step time jumps. The layers'
summed time has the same jumps, and costs a small part of a full run.
"""

from __future__ import annotations

import time
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from . import inputs
from .loop import build, say_what_runs, set_precision, synchronise
from .ranks import Rank
from .table import WORKLOADS

TRIES = 3
GPU_PASSES = 5  # several passes make one try, so that the cost of waiting for the GPU counts for less


class Use(NamedTuple):
    """A layer and the kind of input that it gets. Layers with equal uses do the same work."""

    description: str
    sample_shape: tuple[int, ...]
    dtype: torch.dtype
    needs_gradient: bool  # whether the input needs one, which that of a model's first layer does not


def distinct_layers(model: nn.Module, batch: Tensor) -> tuple[dict[Use, nn.Module], Counter[Use]]:
    """Run a forward pass, and return one layer for each use and how often each use occurs."""
    layers: dict[Use, nn.Module] = {}
    counts: Counter[Use] = Counter()

    def note(layer: nn.Module, given: tuple[Tensor, ...]) -> None:
        use = Use(repr(layer), tuple(given[0].shape[1:]), given[0].dtype, given[0].requires_grad)
        layers.setdefault(use, layer)
        counts[use] += 1

    timed = [layer for layer in model.modules() if isinstance(layer, (nn.Conv2d, nn.Linear))]
    hooks = [layer.register_forward_pre_hook(note) for layer in timed]
    model(batch)
    for hook in hooks:
        hook.remove()
    return layers, counts


def _tries_s(layer: nn.Module, x: Tensor, autocast: torch.autocast) -> Iterator[float]:
    """Yield timings of forward and backward passes, after a first pass has chosen the algorithm."""
    wanted: list[Tensor] = list(layer.parameters())
    if x.requires_grad:
        wanted.append(x)
    forward = autocast(layer)
    y = forward(x)
    gradient = torch.randn_like(y)
    torch.autograd.grad(y, wanted, gradient)
    del y
    passes = GPU_PASSES if x.is_cuda else 1
    while True:
        synchronise(x.device)
        start = time.perf_counter()
        for _ in range(passes):
            torch.autograd.grad(forward(x), wanted, gradient)
        synchronise(x.device)
        yield (time.perf_counter() - start) / passes


def time_layers(args: Namespace, rank: Rank) -> None:
    autocast = set_precision(args.precision, rank.device)
    model = build(args.model, args.size).to(rank.device)
    say_what_runs(args, model, rank.device)
    with autocast:
        example, _ = next(inputs.made_up(WORKLOADS[args.model], args.size, 2, rank.device))
        layers, counts = distinct_layers(model, example)
    for batch in sorted(args.time_layers):
        timers = {}
        for use, layer in layers.items():
            x = torch.randn(batch, *use.sample_shape, dtype=use.dtype, device=rank.device)
            timers[use] = _tries_s(layer, x.requires_grad_(use.needs_gradient), autocast)
        # The layers take turns, so that a moment's disturbance cannot spoil all the tries of one.
        rounds = [{use: next(timer) for use, timer in timers.items()} for _ in range(TRIES)]
        total_s = sum(count * min(times_s[use] for times_s in rounds) for use, count in counts.items())
        print(f"SPREDICT_LAYERS batch={batch} time_s={total_s:.9f}", flush=True)
