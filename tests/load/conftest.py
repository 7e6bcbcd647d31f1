import pytest

from tests.load.support import LoadedNode


@pytest.fixture
def node(public_dir, python):
    node = LoadedNode(public_dir, python)
    yield node
    node.close()
