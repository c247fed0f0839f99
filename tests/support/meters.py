"""Simulated meters: the fixtures `nvml` (see nvml_stand_in.c) and `rapl`.

Both act on this process, on `box` and on jobs that `box` submits.
"""

import ctypes
import shutil
import subprocess
import threading
import time
from pathlib import Path

import pynvml
import pytest

from slurm_predict.measure import meter
from tests.support.needs import need

LIBRARY = "libnvidia-ml.so.1"
GPU = {
    "name": "Tesla V100-SXM2-32GB",
    "power_mw": 200_000,
    "energy_mj": "clock",
    "temperature_c": 60,
    "throttle_bits": 0,
    "utilisation": 90,
    "memory_utilisation": 40,
    "memory_total": 32 << 30,
    "memory_used": 8 << 30,
    "limit_mw": 300_000,
    "least_mw": 100_000,
    "most_mw": 300_000,
    "may_set_limit": 1,
}


def put(folder, **values):
    """Each value becomes a file, at one stroke since a meter may be reading. None removes it."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in values.items():
        if value is None:
            (folder / name).unlink(missing_ok=True)
        else:
            (folder / ".new").write_text(str(value), errors="surrogateescape")
            (folder / ".new").replace(folder / name)


class FakeGpu:
    def __init__(self, folder):
        self.folder = folder
        self.uuid = f"GPU-{folder.parent.name}-{folder.name}-5f0c"

    def set(self, **values):
        """The names are those of `GPU`, and `mig`, `minor` and `init`. None is "not supported"."""
        put(self.folder, **values)

    @property
    def limit_w(self):
        return int((self.folder / "limit_mw").read_text()) / 1000


class FakeNvml:
    def __init__(self, root):
        self.root = root

    def add(self, count=1, node="any", **values):
        """Give a Slurm node, or every node that has none of its own, GPUs that draw 200 W."""
        first = len(list((self.root / node).glob("*")))
        gpus = [FakeGpu(self.root / node / str(first + n)) for n in range(count)]
        for gpu in gpus:
            gpu.set(**(GPU | {"uuid": gpu.uuid} | values))
        return gpus


class FakeRapl:
    RANGE_UJ = 262_143_328_850

    def __init__(self, root):
        self.root, self.stopped = root, threading.Event()

    def draw(self, watts):
        """Create one package whose counter rises until the test ends."""

        def rise():
            while not self.stopped.wait(0.02):
                put(self.root / "intel-rapl:0", energy_uj=counter_uj())

        def counter_uj():
            return int(time.monotonic() * watts * 1e6) % self.RANGE_UJ

        self.zone("intel-rapl:0", "package-0", counter_uj())
        threading.Thread(target=rise, daemon=True).start()

    def zone(self, zone, name, energy_uj=0):
        """Create a zone such as `intel-rapl:0`, or move its counter."""
        put(self.root / zone, name=f"{name}\n", max_energy_range_uj=self.RANGE_UJ, energy_uj=energy_uj)


def _export(box, monkeypatch, **variables):
    for name, value in variables.items():
        box.env[name] = str(value)
        monkeypatch.setenv(name, str(value))


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    need("cc")
    library = tmp_path_factory.mktemp("nvml") / LIBRARY
    source = Path(__file__).with_name("nvml_stand_in.c")
    subprocess.run(["cc", "-shared", "-fPIC", f"-Wl,-soname,{LIBRARY}", "-o", library, source], check=True)
    return library


@pytest.fixture
def nvml(nvml_library, box, monkeypatch):
    """A driver without GPUs, until `nvml.add()`."""
    root = box.root / "nvml"
    root.mkdir()
    shutil.copy(nvml_library, root)
    _export(box, monkeypatch, FAKE_NVML=root, SPREDICT_NODE_DIR=box.root / "node")
    box.env["LD_LIBRARY_PATH"] = ":".join(filter(None, (str(root), box.env.get("LD_LIBRARY_PATH"))))
    monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(str(nvml_library)))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    monkeypatch.setattr(meter, "PATIENCE_S", 60)  # a busy machine must not pass for a driver that hangs
    return FakeNvml(root)


@pytest.fixture
def rapl(box, monkeypatch):
    """An empty powercap tree, until `rapl.zone()`."""
    _export(box, monkeypatch, SPREDICT_POWERCAP=box.root / "powercap")
    tree = FakeRapl(box.root / "powercap")
    yield tree
    tree.stopped.set()
