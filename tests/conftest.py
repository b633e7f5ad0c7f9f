import contextlib
import os
import sys
from pathlib import Path

import pytest

from harness import SESSION_SERVERS, Script, TraceStore, fork_servers
from long_tests import is_listed

# The tests are of the virtual device, also on a machine that has a GPU.
os.environ["VRAMCAST_GPU"] = "a100-40gb"
# Nor do they see the developer's own cards.
os.environ["VRAMCAST_CATALOGUE"] = os.devnull
# Transformers would fetch kernels from the Hub.
os.environ["USE_HUB_KERNELS"] = "0"
# Or each Python that imports PyTorch would compile it, since `make setup` does not.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="whole comparisons, not samples of them")


def pytest_configure(config):
    """The workers inherit the variable."""
    if "PYTEST_XDIST_WORKER" not in os.environ:
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        os.environ[SESSION_SERVERS] = stack.enter_context(fork_servers())


@pytest.hookimpl(tryfirst=True)  # before -m is applied
def pytest_collection_modifyitems(items):
    sampled = set()
    for item in items:
        function = item.nodeid.removeprefix("tests/").partition("[")[0]
        if is_listed(function, "whole") or function in sampled:
            item.add_marker(pytest.mark.long)
        elif is_listed(function, "after_first_case"):
            sampled.add(function)


@pytest.fixture(autouse=True)
def _start_afresh_if_marked(request, monkeypatch):
    if request.node.get_closest_marker("afresh"):
        monkeypatch.delenv(SESSION_SERVERS)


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
