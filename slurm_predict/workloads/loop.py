"""The training loop, and the lines by which it tells spredict what ran and how far it has got."""

from __future__ import annotations

import math
import platform
import shlex
import time
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

from . import inputs, networks
from .ranks import Rank
from .table import WORKLOADS

_HALF = {"fp16": torch.float16, "bf16": torch.bfloat16}
# Progress is printed only this often. Each line waits for the GPU, and doing that at every step
# would stop the host from working ahead as it does in real programs.
INTERVAL_S = 0.25


def build(name: str, size: int) -> nn.Module:
    workload = WORKLOADS[name]
    model: nn.Module = getattr(networks, workload.builder)(size, workload.classes)
    return model


def set_precision(precision: str, device: torch.device) -> torch.autocast:
    """Set the precision and return the forward pass's context. With fp32, convolutions may use TF32."""
    torch.backends.cudnn.benchmark = True
    torch.set_default_dtype(torch.float64 if precision == "fp64" else torch.float32)
    if precision == "tf32":
        torch.set_float32_matmul_precision("high")
    return torch.autocast(device.type, _HALF.get(precision), enabled=precision in _HALF)


def say_what_runs(args: Namespace, model: nn.Module, device: torch.device, prepare_s: float = 0.0) -> None:
    workload = WORKLOADS[args.model]
    params_m = sum(weights.numel() for weights in model.parameters()) / 1e6
    facts: dict[str, object] = {"dataset": "synthetic", "optimizer": workload.optimizer}
    facts |= {"params_m": params_m, "prepare_s": round(prepare_s, 3), workload.size_name: args.size}
    facts |= {"gpu": "none", "python": platform.python_version(), "torch": torch.__version__}
    if device.type == "cuda":
        cudnn = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
        facts |= {"gpu": torch.cuda.get_device_name(device), "cuda": torch.version.cuda, "cudnn": cudnn}
    pairs = (f"{name}={shlex.quote(str(value))}" for name, value in facts.items() if value is not None)
    print("SPREDICT_ABOUT", *pairs, flush=True)


def synchronise(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


class _Reporter:
    """Counts steps and the time for which the device had to wait for input."""

    def __init__(self, device: torch.device, total_steps: int, per_step: dict[str, int]) -> None:
        self._device, self._total_steps, self._per_step = device, total_steps, per_step
        self._wait_s = 0.0
        self._waits: list[tuple[Any, Any]] = []
        self._due = 0.0

    def next_batch(self, batches: Iterator[inputs.Batch]) -> inputs.Batch:
        if self._device.type != "cuda":
            start = time.perf_counter()
            batch = next(batches)
            self._wait_s += time.perf_counter() - start
            return batch
        # The host may wait while the GPU still has work. Only a gap on the GPU's own clock is lost time.
        before, after = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        before.record()
        batch = next(batches)
        after.record()
        self._waits.append((before, after))
        return batch

    def finished(self, step: int) -> None:
        if time.monotonic() < self._due and step < self._total_steps:
            return
        synchronise(self._device)
        now, self._due = time.time(), time.monotonic() + INTERVAL_S
        self._wait_s += sum(before.elapsed_time(after) for before, after in self._waits) / 1000
        self._waits.clear()
        counts = " ".join(f"{name}={step * count}" for name, count in self._per_step.items())
        times = f"data_wait_s={self._wait_s:.6f} time={now:.6f}"
        print(f"SPREDICT_PROGRESS step={step} total_steps={self._total_steps} {counts} {times}", flush=True)


def _optimizer(name: str, model: nn.Module) -> torch.optim.Optimizer:
    if name == "sgd":
        return torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9, weight_decay=1e-4)
    return torch.optim.AdamW(model.parameters(), lr=1e-5)


def train(args: Namespace, rank: Rank) -> None:
    workload, device = WORKLOADS[args.model], rank.device
    torch.manual_seed(rank.number)
    autocast = set_precision(args.precision, device)
    prepare_s = 0.0
    if args.data_dir:
        start = time.perf_counter()
        paths = inputs.write_files(args.data_dir, workload, args.size)
        prepare_s = time.perf_counter() - start
        batches = inputs.from_files(paths, workload, args.size, args.batch_size, args.workers or 0, device)
    else:
        batches = inputs.made_up(workload, args.size, args.batch_size, device)
    model = build(args.model, args.size).to(device)
    if rank.number == 0:
        say_what_runs(args, model, device, prepare_s)
    if rank.world_size > 1:
        model = DistributedDataParallel(model, device_ids=[device.index] if device.type == "cuda" else None)
    optimizer = _optimizer(workload.optimizer, model)
    scaler = torch.amp.GradScaler(device.type, enabled=args.precision == "fp16")

    per_step = {"samples": args.batch_size * rank.world_size}
    if workload.size_name == "seq_len":
        per_step["tokens"] = per_step["samples"] * args.size
    total_steps = args.steps or args.epochs * math.ceil(args.samples / per_step["samples"])
    reporter = _Reporter(device, total_steps, per_step)
    for step in range(1, total_steps + 1):
        batch = reporter.next_batch(batches) if rank.number == 0 else next(batches)
        x, labels = (part.to(device, non_blocking=True) for part in batch)
        if x.is_floating_point():
            x = x.to(torch.get_default_dtype())
        optimizer.zero_grad()
        with autocast:
            loss = functional.cross_entropy(model(x).flatten(0, -2), labels.flatten())
        scaler.scale(loss).backward()  # type: ignore[no-untyped-call]
        scaler.step(optimizer)
        scaler.update()
        if rank.number == 0:
            reporter.finished(step)
    if rank.number == 0:
        print(f"trained for {total_steps} steps; last loss {loss.item():.4f}")
