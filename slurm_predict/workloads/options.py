"""The command line."""

from __future__ import annotations

import argparse
import sys

from .table import PRECISIONS, WORKLOADS


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def parse(argv: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m slurm_predict.workloads",
        description="Train a reference model on synthetic data, on the GPU if there is one.",
        allow_abbrev=False,
    )
    parser.add_argument("--model", required=True, choices=list(WORKLOADS))
    parser.add_argument("--batch-size", type=_positive, help="per process")
    length = parser.add_mutually_exclusive_group(required=True)
    length.add_argument("--steps", type=_positive)
    length.add_argument("--epochs", type=_positive, help="with --samples")
    length.add_argument(
        "--time-layers", type=_positive, nargs="+", metavar="BATCH", help="time the layers alone; no training"
    )
    parser.add_argument("--samples", type=_positive, help="in one epoch")
    parser.add_argument("--input-size", type=_positive, help="an image's side in pixels")
    parser.add_argument("--seq-len", type=_positive, help="tokens in a sample")
    parser.add_argument("--precision", default="fp32", choices=PRECISIONS)
    parser.add_argument("--data-dir", help="write input files here, once, and read them at every step")
    parser.add_argument("--workers", type=int, help="loader processes for --data-dir; none by default")
    parser.add_argument("--nproc-per-node", type=_positive, help="DDP processes to start, one to a GPU")
    parser.add_argument("--nnodes", type=_positive, help="needs MASTER_ADDR, MASTER_PORT and NODE_RANK")
    args = parser.parse_args(argv)
    if not args.batch_size and not args.time_layers:
        parser.error("training needs --batch-size")
    if args.epochs and not args.samples:
        parser.error("--epochs needs --samples")
    if (args.workers or 0) < 0:
        parser.error("--workers cannot be negative")
    workload = WORKLOADS[args.model]
    other = "seq_len" if workload.size_name == "input_size" else "input_size"
    if getattr(args, other):
        parser.error(f"{args.model} has no --{other.replace('_', '-')}")
    args.size = getattr(args, workload.size_name) or workload.size
    return args


def main() -> None:
    args = parse()
    try:
        from .layers import time_layers
        from .loop import train
        from .ranks import launch
    except ModuleNotFoundError as error:
        sys.exit(f"{sys.executable} has no {error.name}: the workloads need the packages torch and pillow")
    launch(time_layers if args.time_layers else train, args)
