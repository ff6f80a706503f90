import os
import signal
import uuid
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from sensorfit import Client
from sensorfit_service.runtime.warming import warm_all
from tests.servers import Server

# A shell starts a background job with SIGINT ignored, which the processes that tests start would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def cached_kernels():
    """Tests compare bits with a server's, so they too run the kernels as the cache has them, and BLAS on one thread."""
    threadpool_limits(1)
    warm_all(at_once=3)


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("SENSORFIT_TEST_DATA")
    if not folder:
        pytest.skip("needs the public recordings: set SENSORFIT_TEST_DATA to their folder")
    return Path(folder)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One server for all tests that leave it running. Each test names its networks with the `name` fixture."""
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running
        assert "Traceback" not in running.log, running.log


@pytest.fixture
def own_server(tmp_path):
    """A server that the test may kill and start again."""
    with Server(tmp_path / "server") as running:
        yield running


@pytest.fixture
def name():
    return f"network-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def client(server):
    with Client(server.url) as connected:
        yield connected


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Where every tool and recording should be present, as in CI, a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("SENSORFIT_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr}"
    return report
