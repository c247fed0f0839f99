import pytest

from tests.service.support import train


@pytest.fixture(scope="session")
def trained_site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    train(folder)
    return folder
