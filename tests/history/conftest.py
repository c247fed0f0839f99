import time

import pytest

from slurm_predict.site.places import locate


@pytest.fixture(autouse=True)
def zone(monkeypatch):
    """UTC, until `zone(name)` says otherwise."""

    def change(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    change("UTC0")
    yield change
    monkeypatch.undo()
    time.tzset()


@pytest.fixture
def places(box):
    box.env["TZ"] = "UTC0"
    return locate(box.env)[0]
