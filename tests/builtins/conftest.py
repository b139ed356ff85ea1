import random

import pytest


@pytest.fixture(params=["tiny", "usual"])
def buffers(request):
    """Run the test with buffers that spill at once, and with the usual ones."""
    if request.param == "tiny":
        request.getfixturevalue("tiny_buffers")


@pytest.fixture(params=range(2), ids="seed{}".format)
def rng(request):
    """A generator seeded by the test's name and parameters."""
    return random.Random(request.node.name)
