import pytest

from tests.support.programs import need_confinement


@pytest.fixture
def overlay():
    need_confinement("overlay")


@pytest.fixture
def probe(box, overlay):
    """`spredict probe --local --json` of job.sh, for a third of a second."""
    return lambda *options, **how: box.json(
        "probe", "--local", "--json", "--seconds=0.3", *options, "job.sh", **how
    )
