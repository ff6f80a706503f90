import os
import re
import signal
import subprocess
from contextlib import contextmanager

from sensorfit import Client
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


def test_the_demo_learns_with_every_kind_and_the_theory_covers_one(tmp_path):
    with demo(tmp_path, signal.SIGINT) as (url, _), Client(url) as client:

        def learning():
            lines = [line for line in client.networks() if line["msd"] and line["msd"]["source"] == "truth"]
            return {line["kind"] for line in lines if line["round"] > 40} == {"diffusion", "pooled", "iva"}

        wait_for(learning, 500)
        paper = client.network("paper")
        assert -31 < wait_for(lambda: paper.theory()["steady_state_db"]) < -27


def test_a_first_run_says_that_it_compiles_and_can_be_stopped_meanwhile(tmp_path):
    with demo(tmp_path, signal.SIGTERM, NUMBA_CACHE_DIR=str(tmp_path / "empty")) as (_, log):
        wait_for(lambda: "Compiling" in log.read_text())
