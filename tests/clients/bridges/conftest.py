import pytest

from tests.mosquitto import Device, Mosquitto


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as running:
        yield running


@pytest.fixture
def device(broker):
    with Device(broker.port) as connected:
        yield connected
