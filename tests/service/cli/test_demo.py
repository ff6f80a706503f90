import os
import re
import signal
import subprocess
from contextlib import contextmanager

import numpy as np

from sensorfit import Client
from sensorfit.simulators.field import STUCK
from tests.servers import SENSORFIT, wait_for


@contextmanager
def demo(folder, stop, **environment):
    """Yields the address, and afterwards checks that the demo stopped cleanly and left nothing."""
    scratch, log = folder / "scratch", folder / "demo.log"
    scratch.mkdir()
    environment = os.environ | {"TMPDIR": str(scratch)} | environment
    with log.open("w") as output:
        process = subprocess.Popen([*SENSORFIT, "demo", "--port", "0"], stdout=output, stderr=output, env=environment)
    try:
        yield wait_for(lambda: re.search(r"dashboard is at (\S+)", log.read_text()))[1], log
        assert list(scratch.iterdir())
        process.send_signal(stop)
        assert process.wait(120) == 0
    finally:
        process.kill()
        process.wait()
    assert "Traceback" not in log.read_text()
    assert not list(scratch.iterdir())


def test_the_demo_flags_a_sensor_removes_blinks_and_has_the_papers_theory(tmp_path):
    with demo(tmp_path, signal.SIGINT) as (url, _), Client(url) as client:
        wait_for(lambda: len(client.networks()) == 4, 500)
        air, headset, paper = map(client.network, ("air", "headset", "paper"))
        wait_for(lambda: air.estimates()["nodes"][STUCK]["status"] == "faulty")
        assert [name for name, node in air.estimates()["nodes"].items() if node["status"] != "ok"] == [STUCK]
        assert wait_for(lambda: headset.estimates()["nodes"]["cap"]["removed"]) == [0]
        pattern = np.abs(headset.estimates()["nodes"]["cap"]["mixing"])[:, 0]
        assert headset.spec.channels[pattern.argmax()] in ("Fp1", "Fp2")
        assert -31 < wait_for(lambda: paper.theory()["steady_state_db"]) < -27


def test_a_first_run_says_that_it_compiles_and_can_be_stopped_meanwhile(tmp_path):
    with demo(tmp_path, signal.SIGTERM, NUMBA_CACHE_DIR=str(tmp_path / "empty")) as (_, log):
        wait_for(lambda: "Compiling" in log.read_text())
