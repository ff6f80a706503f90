"""The main views in Firefox, and a page that is in the background."""

import shutil

import pytest

from sensorfit.simulators.mixtures import Waveforms
from tests.servers import wait_for
from tests.service.dashboard.firefox import launched
from tests.service.dashboard.pages import feed, numbers, send_line

HAS_INK = """[...document.querySelectorAll(%r)].filter(canvas => canvas.width &&
    canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.some(Boolean)).length"""


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("needs firefox-esr or firefox on PATH")
    with launched(program, tmp_path_factory.mktemp("firefox")) as browser:
        yield browser
        # Firefox logs each socket that is refused, as that of a deleted network is.
        assert not [error for error in browser.errors if "ws://" not in error]


def test_a_fleet_that_is_made_again_behind_another_tab_is_shown_alone(firefox, server, client, name):
    network = client.create(name, {"kind": "pooled", "features": ["old"]})
    send_line(network, [2.0], 200)
    firefox.goto(f"{server.url}/#/{name}")
    firefox.shows(".calibration tbody", r"^old(1\.99|2)")
    firefox.shows(".scatter", "200 pairs")
    wait_for(lambda: firefox.evaluate(HAS_INK % ".card:not(.msd) .plot:not(.blank) canvas") == 4, what="the charts")

    with firefox.behind_another_tab():
        wait_for(lambda: "\nsensorfit_subscribers 0.0" in server.http.get("/metrics").text, what="its sockets to close")
        network.delete()
        send_line(client.create(name, {"kind": "pooled", "features": ["new"]}), [-5.0], 250, nodes=["b"])
        assert firefox.text(".node h2") == "a"
    firefox.shows(".node h2", "^b$")
    firefox.shows(".calibration tbody", r"^new−")
    assert numbers([firefox.text(".calibration tbody td")]) == pytest.approx([-5], rel=0.01)
    firefox.shows(".scatter", "250 pairs")
    firefox.shows("#connection", "Live")


def test_signals_are_drawn(firefox, server, client, name):
    spec = {"kind": "iva", "nodes": ["a"], "channels": 4, "references": ["pulse"], "sample_rate": 250}
    feed(client.create(name, spec), Waveforms(1), 5000)
    firefox.goto(f"{server.url}/#/{name}")
    firefox.shows("[data-group=Removed]", r"similarity 0\.\d\d to pulse.*peak [\d.]+ Hz")
    wait_for(lambda: firefox.evaluate(HAS_INK % ".wave canvas") == 8, what="the traces")
