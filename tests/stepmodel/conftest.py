import pytest

from slurm_predict.site.places import locate
from tests.stepmodel.simulated import fitted, grid, measure


@pytest.fixture(scope="session")
def swept():
    """A calibrated model of three workloads on three GPU types."""
    return fitted(measure(grid()), calibrated=True)


@pytest.fixture
def places(box):
    return locate(box.env)[0]
