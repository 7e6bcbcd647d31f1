import gc
import os

import pytest

from secureio import Policy, Root
from tests.guard.kernels import open_descriptors


@pytest.fixture(autouse=True)
def _no_descriptor_leaks():
    before = set(open_descriptors())
    yield
    if set(open_descriptors()) - before:
        gc.collect()
    assert not set(open_descriptors()) - before


@pytest.fixture
def root(public_dir):
    with Root(public_dir, Policy(owner=os.geteuid())) as opened:
        yield opened
