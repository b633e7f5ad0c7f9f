import os
from pathlib import Path

import pytest

from harness import Script, TraceStore

# The tests are of the virtual device, also on a machine that has a GPU.
os.environ["VRAMCAST_GPU"] = "a100-40gb"
# Nor do they see the developer's own cards.
os.environ["VRAMCAST_CATALOGUE"] = os.devnull


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="whole comparisons, not samples of them")


@pytest.fixture(scope="session")
def full(request):
    return request.config.getoption("--full")


@pytest.fixture(scope="session")
def traces(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "traces"
    # While working on the simulator alone, traces can be kept from run to run.
    folder = Path(os.environ.get("VRAMCAST_TEST_TRACES", folder))
    folder.mkdir(exist_ok=True)
    return TraceStore(folder)


@pytest.fixture
def script(tmp_path):
    return lambda source: Script(tmp_path, source)
