"""Kills, full disks, damaged stores and poisoned logs. SENSORFIT_TEST_KILLS sets how long the first test goes on."""

import os
import random
import re
import resource
import signal
import sqlite3
import subprocess
import threading
import time
from contextlib import closing, suppress

import httpx
import pytest

from sensorfit.protocol.frames import encode_frame
from tests.checker import READINGS, RESTLESS, SPECS, Checker, message
from tests.links import Link
from tests.servers import SENSORFIT, Server, patched, wait_for

KILLS = int(os.environ.get("SENSORFIT_TEST_KILLS", 4))
SPEC = SPECS["pooled"] | {"nodes": ["a"]}


POISONED = """
import os
from sensorfit_service.engine.network import Engine
advance = Engine.advance
def poisoned(self, entry, *arguments):
    if self.name == "ill" and 20 in getattr(entry, "tick", ()) and not os.path.exists({cure!r}):
        {poison}
    return advance(self, entry, *arguments)
Engine.advance = poisoned
"""


def send(server, network, seq):
    return server.http.post(f"/v1/networks/{network}/samples", content=encode_frame(message(0, seq), "g", seq))


def samples(server, network):
    return server.http.get(f"/v1/networks/{network}/estimates").json()["samples"]


def create(server, *networks):
    for network in networks:
        assert server.http.put(f"/v1/networks/{network}", json=SPEC).status_code == 201


def refusal(data):
    ended = subprocess.run(
        [*SENSORFIT, "serve", "--port", "0", "--data", data], capture_output=True, text=True, timeout=120
    )
    assert ended.returncode == 1
    assert "Traceback" not in ended.stderr
    return ended.stderr


@pytest.mark.timeout(600 + 60 * KILLS)
def test_kills_at_random_moments_lose_nothing_and_apply_nothing_twice(tmp_path):
    rng, stop = random.Random(KILLS), threading.Event()

    def change_specs(url):
        with httpx.Client(base_url=url, timeout=10) as http:
            for change in range(100_000):
                with suppress(httpx.TransportError):
                    http.patch(f"/v1/networks/{list(SPECS)[change % 3]}", json={"max_wait": 1e6 + change})
                if stop.wait(0.03):
                    return

    with Server(tmp_path, command=RESTLESS) as server, Checker([server.url]) as checker:
        operator = threading.Thread(target=change_specs, args=[server.url], daemon=True)
        operator.start()
        try:
            for _ in range(KILLS):
                checker.wait_for_progress()
                time.sleep(rng.uniform(0, 0.3))
                server.kill()
                server.start()
                checker.check_stored()
        finally:
            stop.set()
        operator.join()
        print(checker.finish(), "samples survived", KILLS, "kills")


def test_sigterm_answers_what_it_took_and_leaves_no_log(own_server):
    with Checker([own_server.url], kinds=["diffusion"], pause=0) as checker:
        checker.wait_for_progress()
        assert own_server.stop() == 0
        assert "Traceback" not in own_server.log
        assert "replayed" not in own_server.start().log
        checker.finish()


def test_waits_start_afresh_after_a_replay(own_server):
    max_wait = time.monotonic()  # has run out for a sample that seems to have come at the clock's zero
    own_server.http.put("/v1/networks/air", json=SPEC | {"nodes": ["a", "b"], "max_wait": min(max_wait, 1e6)})
    assert send(own_server, "air", 1).is_success
    own_server.kill()
    assert samples(own_server.start(), "air") == samples(own_server, "air") == 0
    assert own_server.http.post("/v1/networks/air/flush").json()["samples"] == 20


def test_a_second_server_on_the_same_folder_is_refused(server):
    assert "another server is using" in refusal(server.data)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_a_full_disk_refuses_writes_until_there_is_room(own_server):
    create(own_server.wait_until_ready(), "air")
    unlimited = resource.RLIM_INFINITY
    resource.prlimit(own_server.process.pid, resource.RLIMIT_FSIZE, (2**20, unlimited))
    seq, refused = next((seq, reply) for seq in range(1, 200) if not (reply := send(own_server, "air", seq)).is_success)
    assert (refused.status_code, refused.headers["retry-after"], refused.json()["seq"]) == (503, "1", seq)
    assert "the store cannot write" in refused.json()["error"]["message"]
    assert samples(own_server, "air") == 20 * (seq - 1)
    resource.prlimit(own_server.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    assert send(own_server, "air", seq).json()["duplicate"] is False
    own_server.kill()
    assert samples(own_server.start(), "air") == 20 * seq


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_a_disk_that_fills_under_load_loses_and_doubles_nothing(tmp_path):
    def failures():
        return float(re.search(r"^sensorfit_store_failures_total (.*)", server.http.get("/metrics").text, re.M)[1])

    with Server(tmp_path, command=RESTLESS) as server, Checker([server.url], kinds=["pooled"], pause=0) as checker:
        for _ in range(5):
            checker.wait_for_progress()
            enough = failures() + 3
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (2**15, resource.RLIM_INFINITY))
            wait_for(lambda: failures() >= enough)  # noqa: B023
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        checker.finish()


def test_a_damaged_store_is_refused_with_the_cause(own_server):
    create(own_server, "air", "fine")
    assert own_server.stop() == 0
    path = own_server.data / "sensorfit.db"
    whole = path.read_bytes()
    for damaged in (b"", whole[: len(whole) // 2], b"x" * len(whole), whole[:65536] + bytes(len(whole) - 65536)):
        path.write_bytes(damaged)
        assert "is damaged" in refusal(own_server.data)
    path.write_bytes(whole[:63] + b"\x63" + whole[64:])  # the format version
    assert "has format 99" in refusal(own_server.data)

    path.write_bytes(whole)
    with closing(sqlite3.connect(path)) as db, db:
        ((data,),) = db.execute("SELECT data FROM snapshots WHERE network = 'air'")
        db.execute("UPDATE snapshots SET data = ? WHERE network = 'air'", [data[:-8] + bytes(8)])
    own_server.start()
    assert send(own_server, "fine", 1).is_success
    for refused in (send(own_server, "air", 1), own_server.http.put("/v1/networks/air", json=SPEC)):
        assert "cannot be loaded: its checksum does not match" in refused.json()["error"]["message"]
    assert [bool(line["failure"]) for line in own_server.http.get("/v1/networks").json()["networks"]] == [False, True]
    assert own_server.http.delete("/v1/networks/air").is_success
    create(own_server, "air")


@pytest.mark.parametrize(
    "poison", ["raise ZeroDivisionError('poison')", f"os.kill(os.getpid(), {int(signal.SIGKILL)})"]
)
def test_an_entry_that_fails_every_replay_fails_only_its_network_until_it_is_skipped(tmp_path, poison):
    with Server(tmp_path, command=patched(POISONED.format(poison=poison, cure=str(tmp_path / "cure")))) as server:
        create(server, "ill", "well")
        assert send(server, "ill", 1).is_success
        with suppress(httpx.TransportError):
            send(server, "ill", 2)
            samples(server, "ill")
        server.kill()

        def starts():
            with suppress(AssertionError, httpx.TransportError):
                return server.start().http.get("/v1/networks")
            server.kill()

        assert any(starts() for _ in range(4))
        assert send(server, "well", 1).is_success
        assert send(server, "ill", 3).json()["error"]["code"] == "network_failed"
        assert samples(server, "ill") == 0
        assert server.http.post("/v1/networks/ill/skip").status_code == 204
        assert send(server, "ill", 3).is_success
        server.kill()
        assert samples(server.start(), "ill") == 40
        (tmp_path / "cure").touch()
        assert [send(server, "ill", 2).json()["duplicate"] for _ in range(2)] == [False, True]
        assert samples(server, "ill") == 60


def test_an_admin_can_have_a_failed_entry_tried_again(tmp_path):
    cure = tmp_path / "cure"
    with Server(tmp_path, command=patched(POISONED.format(poison="raise MemoryError", cure=str(cure)))) as server:
        create(server, "ill")
        assert server.http.post("/v1/networks/ill/retry").json()["error"]["code"] == "conflict"
        assert send(server, "ill", 1).is_success and send(server, "ill", 2).is_success
        assert samples(server, "ill") == 0
        assert server.http.post("/v1/networks/ill/retry").json()["error"]["code"] == "network_failed"
        cure.touch()
        assert server.http.post("/v1/networks/ill/retry").status_code == 204
        assert samples(server, "ill") == 40


def test_a_network_that_could_not_read_a_page_goes_on_by_itself(tmp_path):
    cure = tmp_path / "cure"
    poison = f"from sensorfit.protocol.errors import Unavailable; os.mkdir({str(cure)!r}); raise Unavailable('busy')"
    with Server(tmp_path, command=patched(POISONED.format(poison=poison, cure=str(cure)))) as server:
        create(server, "ill")
        assert send(server, "ill", 1).is_success and send(server, "ill", 2).is_success
        wait_for(lambda: server.http.get("/v1/networks/ill/estimates").json().get("samples") == 40)
        assert "replayed" in server.log


def test_a_replay_answers_probes_and_signals_and_a_stop_counts_against_no_entry(tmp_path):
    stall = "print('stalled', flush=True); __import__('time').sleep(600)"
    with Server(tmp_path, command=patched(POISONED.format(poison=stall, cure=str(tmp_path / "cure")))) as server:
        create(server, "ill", "well")
        assert send(server, "ill", 1).is_success and send(server, "ill", 2).is_success
        server.kill()
        for _ in range(3):
            server.start().says("stalled")
            assert [server.http.get(probe).status_code for probe in ("/healthz", "/readyz")] == [200, 503]
            assert samples(server, "well") == 0
            assert server.stop() == 0
        (tmp_path / "cure").touch()
        assert samples(server.start(), "ill") == 40


def test_a_kernel_that_does_not_compile_fails_only_its_kind(tmp_path):
    broken = f"""
import os
from sensorfit_kernels.pooled import Pooled
def warm_up():
    assert not os.path.exists({str(tmp_path / "broken")!r}), "no such instruction"
Pooled.warm_up = warm_up
"""
    with Server(tmp_path, command=patched(broken)) as server:
        create(server, "ill")
        assert server.http.put("/v1/networks/well", json=SPECS["diffusion"]).is_success
        server.stop()
        (tmp_path / "broken").touch()
        server.start()
        for refused in (send(server, "ill", 1), server.http.put("/v1/networks/new", json=SPEC)):
            assert "no such instruction" in refused.json()["error"]["message"]
        assert send(server, "well", 1).is_success
        server.stop()
        (tmp_path / "broken").unlink()
        assert send(server.start(), "ill", 1).is_success


def test_nothing_is_lost_through_a_slow_link_with_cuts_and_stops_during_recovery(tmp_path):
    rng = random.Random(1)
    with (
        Server(tmp_path) as server,
        Link(server.port, rate=32_000, delay=0.15) as link,
        Checker([link.url], ["diffusion", READINGS], directly=[server.url]) as checker,
    ):
        for _ in range(max(1, KILLS // 4)):
            checker.wait_for_progress()
            link.cut()
            checker.wait_for_progress()
            server.kill()
            server.start()
            time.sleep(rng.uniform(0, 0.5))
            assert server.stop() == 0
            server.start()
            checker.check_stored()
        checker.finish()
