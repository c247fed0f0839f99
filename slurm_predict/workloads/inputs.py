"""Batches made up on the device, or read and decoded from real files."""

from __future__ import annotations

import io
import os
import random
import zlib
from collections.abc import Iterator
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from .table import Workload

FILES = 256
IGNORED = -100  # the label that cross_entropy leaves out
Batch = tuple[Tensor, Tensor]


def _labels(workload: Workload, shape: tuple[int, ...], device: torch.device | None = None) -> Tensor:
    """Draw new labels each time. A model that had learnt its batch would use zeros and draw less power."""
    labels = torch.randint(workload.classes, shape, device=device)
    if workload.scored_share < 1:
        unscored = torch.rand(shape, device=device)[..., 1:] > workload.scored_share
        labels[..., 1:].masked_fill_(unscored, IGNORED)  # the first token is always scored
    return labels


def made_up(workload: Workload, size: int, batch: int, device: torch.device) -> Iterator[Batch]:
    if workload.size_name == "input_size":
        images = torch.randn(batch, 3, size, size, device=device)
        while True:
            yield images, _labels(workload, (batch,), device)
    while True:
        tokens = torch.randint(workload.classes, (batch, size), device=device)
        yield tokens, _labels(workload, (batch, size), device)


def _photograph(size: int, rng: random.Random) -> bytes:
    """Make a JPEG like those of ImageNet: for an input size of 224, 500 x 375 pixels and about 100 kB."""
    width, height = max(size * 500 // 224, 2), max(size * 375 // 224, 2)
    coarse = (width // 2, height // 2)
    noise = Image.frombytes("RGB", coarse, rng.randbytes(coarse[0] * coarse[1] * 3))
    file = io.BytesIO()
    noise.resize((width, height), Image.Resampling.BILINEAR).save(file, "JPEG", quality=85)
    return file.getvalue()


def _document(size: int, rng: random.Random) -> bytes:
    return " ".join(rng.randbytes(rng.randint(1, 4)).hex() for _ in range(2 * size)).encode()


def write_files(data_dir: str, workload: Workload, size: int) -> list[Path]:
    """Write the missing input files. Each is renamed into place, since many ranks do this at once."""
    images = workload.size_name == "input_size"
    folder = Path(data_dir, f"spredict-{os.getuid()}-{'images' if images else 'texts'}-{size}")
    folder.mkdir(parents=True, exist_ok=True)
    ending, make_content = ("jpg", _photograph) if images else ("txt", _document)
    paths = [folder / f"{index}.{ending}" for index in range(FILES)]
    for index, path in enumerate(paths):
        if not path.exists():
            temporary = folder / f".{os.urandom(8).hex()}.tmp"
            with temporary.open("wb") as file:
                file.write(make_content(size, random.Random(index)))
                file.flush()
                os.fsync(file.fileno())  # only clean pages can be dropped from the cache
            temporary.replace(path)
    return paths


def _read_uncached(path: Path) -> bytes:
    """Read a file and drop it from the page cache, which a real data set would be too large to stay in."""
    with path.open("rb") as file:
        data = file.read()
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return data


def _augmented(data: bytes, size: int) -> Tensor:
    """Decode an image, then crop, resize, flip and normalise it as a training pipeline would."""
    image = Image.open(io.BytesIO(data)).convert("RGB")
    side = min(image.size) * random.uniform(0.4, 1.0)
    left, top = random.uniform(0, image.width - side), random.uniform(0, image.height - side)
    right, bottom = min(left + side, image.width), min(top + side, image.height)
    image = image.resize((size, size), Image.Resampling.BILINEAR, (left, top, right, bottom))
    if random.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    pixels = torch.frombuffer(bytearray(image.tobytes()), dtype=torch.uint8).view(size, size, 3)
    return pixels.permute(2, 0, 1).contiguous().float().div_(255).sub_(0.45).div_(0.225)


class _Files(IterableDataset[Batch]):
    def __init__(self, paths: list[Path], workload: Workload, size: int) -> None:
        self.paths, self.workload, self.size = paths, workload, size

    def __iter__(self) -> Iterator[Batch]:
        while True:
            data = _read_uncached(random.choice(self.paths))
            if self.workload.size_name == "input_size":
                yield _augmented(data, self.size), _labels(self.workload, ())
            else:
                tokens = [zlib.crc32(word) % self.workload.classes for word in data.split()]
                yield torch.tensor(tokens[: self.size]), _labels(self.workload, (self.size,))


def from_files(
    paths: list[Path], workload: Workload, size: int, batch: int, workers: int, device: torch.device
) -> Iterator[Batch]:
    files, pins = _Files(paths, workload, size), device.type == "cuda"
    context = "fork" if workers else None
    loader = DataLoader(files, batch, num_workers=workers, pin_memory=pins, multiprocessing_context=context)
    return iter(loader)
