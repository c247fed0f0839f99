import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import swept as swept_site
from tests.support.cluster import start_cluster
from tests.support.meters import nvml, nvml_library, rapl  # noqa: F401
from tests.support.sandbox import Sandbox

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")

# A shell starts background commands with Ctrl-C ignored, and the commands under test would inherit that.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def box():
    """Not under tmp_path, which other users cannot enter and which is too long for a socket's name."""
    root = Path(tempfile.mkdtemp(prefix="spredict-", dir="/tmp"))
    root.chmod(0o755)
    yield Sandbox(root)
    shutil.rmtree(root, ignore_errors=True)


@pytest.fixture(scope="session")
def shared_cluster():
    with start_cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster, box, monkeypatch):
    """The test cluster, for `box` and for this process. Its queue is emptied afterwards."""
    box.env |= shared_cluster.env
    monkeypatch.setenv("SLURM_CONF", shared_cluster.env["SLURM_CONF"])
    yield shared_cluster
    shared_cluster.cancel_all()


@pytest.fixture(scope="session")
def trained_site(tmp_path_factory):
    trainer = Sandbox(tmp_path_factory.mktemp("trained"))
    swept_site.train(trainer)
    return trainer.site


@pytest.fixture
def swept(trained_site, box):
    """`box`, with a model of ResNet-50 and a train.sh that it can predict."""
    swept_site.install(trained_site, box)
    return box
