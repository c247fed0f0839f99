"""Starts one process for each GPU and joins them with NCCL, or with gloo on CPUs."""

from __future__ import annotations

import os
import socket
import sys
from argparse import Namespace
from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

import torch
from torch import distributed
from torch.distributed import Store, TCPStore  # type: ignore[attr-defined]
from torch.multiprocessing.spawn import start_processes

PATIENCE = timedelta(minutes=10)  # for the slowest node to import PyTorch from a shared file system


class Rank(NamedTuple):
    number: int
    world_size: int
    device: torch.device


Work = Callable[[Namespace, Rank], None]


def launch(work: Work, args: Namespace) -> None:
    """Run `work` in every rank of this node: those that we start, or the one that torchrun started."""
    processes, nodes = args.nproc_per_node or 1, args.nnodes or 1
    if processes * nodes > 1:
        _start_ranks(work, args, processes, nodes)
    elif int(os.environ.get("WORLD_SIZE", "1")) > 1 and "RANK" in os.environ:
        device = _device(int(os.environ.get("LOCAL_RANK", "0")))
        _join(work, args, Rank(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), device), None)
    else:
        work(args, Rank(0, 1, _device(0)))


def _start_ranks(work: Work, args: Namespace, processes: int, nodes: int) -> None:
    host, port, node = "127.0.0.1", 0, 0
    if nodes > 1:
        try:
            host = os.environ["MASTER_ADDR"]
            port, node = int(os.environ["MASTER_PORT"]), int(os.environ["NODE_RANK"])
        except KeyError as error:
            sys.exit(f"--nnodes needs the variable {error.args[0]}")
    listener = None
    if node == 0:
        # We open the socket ourselves, since PyTorch would listen on every interface.
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server((str(address[0]), port), family=family)
        port = listener.getsockname()[1]
    threads = max(1, min(torch.get_num_threads(), len(os.sched_getaffinity(0)) // processes))

    def run(local_index: int) -> None:
        torch.set_num_threads(threads)
        rank = Rank(node * processes + local_index, nodes * processes, _device(local_index))
        is_master = rank.number == 0
        listen_fd = listener.detach() if listener and is_master else None
        store = TCPStore(host, port, rank.world_size, is_master, PATIENCE, master_listen_fd=listen_fd)
        _join(work, args, rank, store)

    # Forking spares each rank the import of PyTorch. It is safe because CUDA is first touched in `run`.
    start_processes(run, nprocs=processes, start_method="fork")  # type: ignore[no-untyped-call]


def _device(local_index: int) -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    if local_index >= (visible := torch.cuda.device_count()):
        raise RuntimeError(f"process {local_index} has no GPU of its own: {visible} visible")
    torch.cuda.set_device(local_index)
    return torch.device("cuda", local_index)


def _join(work: Work, args: Namespace, rank: Rank, store: Store | None) -> None:
    backend = "nccl" if rank.device.type == "cuda" else "gloo"
    distributed.init_process_group(
        backend, store=store, rank=rank.number, world_size=rank.world_size, timeout=PATIENCE
    )
    work(args, rank)
    distributed.destroy_process_group()
