import pytest

from tests.support.asking import site_in


@pytest.fixture
def site(tmp_path):
    return site_in(tmp_path)
