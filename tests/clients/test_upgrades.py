"""fixtures/first-release.zip holds what release 0.1.0 left behind, with an export of each network as it then was.

`send` had sent the first 50 lines of fleet.csv to `timed` and `untimed`, and the first 60 of sensors.csv, with
station.csv as the reference, to `joined`. The bridge to `air` had been killed, with its state in bridge/.
"""

import zipfile
from pathlib import Path

import pytest

from tests.files import COLUMNS, estimates
from tests.mosquitto import Bridge, Device, Mosquitto, needs_mosquitto


@pytest.fixture
def left(tmp_path, monkeypatch):
    zipfile.ZipFile(Path(__file__).parent / "fixtures" / "first-release.zip").extractall(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("network", "arguments", "samples"),
    [
        ("timed", ["fleet.csv", *COLUMNS], 87),
        ("untimed", ["fleet.csv", *COLUMNS[:2], *COLUMNS[4:]], 87),
        ("joined", ["sensors.csv", *COLUMNS, "--reference", "station.csv"], 40),
    ],
)
def test_send_goes_on_from_its_old_record(left, server, client, network, arguments, samples):
    client.restore(network, (left / f"{network}.sensorfit").read_bytes())
    for _ in range(2):
        assert estimates("send", "--url", server.url, "--network", network, *arguments)["samples"] == samples


@needs_mosquitto
def test_the_bridge_goes_on_from_its_old_state(left, own_server):
    """It had learnt the span from 0 s, and held readings at 11, 12 and 21 s, a reference for 20 s and pm at 22 s."""
    own_server.http.put("/v1/networks/air/import", content=(left / "air.sensorfit").read_bytes()).raise_for_status()
    old = [file.rename(left / "state" / file.name) for file in (left / "bridge").iterdir()]
    options = "--network air --topic air/{node}/{field} --time t --x pm=pm.v --x rh=rh.v --d v"
    options += " --reference-topic station --reference-interval 10"

    def labels():
        own_server.http.post("/v1/networks/air/flush")
        found = own_server.http.get("/v1/networks/air/labels").json()
        return dict(zip(found["d"], found["x"], strict=True))

    with (
        Mosquitto(left) as broker,
        Device(broker.port) as device,
        Bridge(left, broker.url, own_server.url, *options.split()) as bridge,
    ):
        bridge.says("subscribed")
        device.publish([("air/a/rh", {"t": 22, "v": 9}), ("station", {"t": 10, "v": 6})])
        bridge.until(lambda: 6 in labels())
        assert labels() == {6: [2, 3], 9: [6, 7]}
    assert own_server.http.get("/v1/networks/air/estimates").json()["samples"] == 3
    assert not any(file.exists() for file in old)
