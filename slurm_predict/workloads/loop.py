"""The training loop."""

from __future__ import annotations

import math
import time
from argparse import Namespace

import torch
from torch import nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

from . import inputs, networks
from .ranks import Rank
from .reporting import Reporter, say_about
from .table import WORKLOADS

_HALF = {"fp16": torch.float16, "bf16": torch.bfloat16}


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
    facts = {"params_m": params_m, "prepare_s": round(prepare_s, 3), workload.size_name: args.size}
    say_about(device, dataset="synthetic", optimizer=workload.optimizer, **facts)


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
    reporter = Reporter(device, total_steps, per_step)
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
