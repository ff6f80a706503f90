import json
import os
import pty
import re
import signal
import subprocess
import time
from contextlib import contextmanager

import numpy as np
import pytest
from rich.console import Console

from sensorfit import Client
from sensorfit.protocol.specs import parse_spec
from sensorfit_service.cli.watching.screen import Screen
from tests.servers import SENSORFIT

NAMES = ["[bold red]a[/]", "b\x1b]0;title\x07\x9b2J", "c"]
SPEC = {"kind": "diffusion", "nodes": NAMES, "features": ["[blink]pm", "rh"], "shared": "all"}


def feed(network, rounds):
    x = np.random.default_rng(0).normal(size=(rounds, len(NAMES), 2))
    with network.stream() as stream:
        stream.send_rounds(x @ [2.0, -1.0], x)
    return network.flush()


@contextmanager
def watching(server, *arguments, stdout=subprocess.PIPE, **popen):
    command = [*SENSORFIT, "watch", "--url", server.url, "--interval", "0.05", *arguments]
    with subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE, **popen) as process:
        try:
            yield process
        finally:
            process.kill()


def first(process, condition):
    return next(message for message in map(json.loads, process.stdout) if condition(message))


def test_a_pipe_gets_the_estimates_as_json_lines_until_the_network_goes(server, client, name):
    network = client.create(name, SPEC)
    with watching(server, name, "--node", "c") as process:
        assert json.loads(process.stdout.readline())["round"] == 0
        feed(network, 30)
        assert first(process, lambda line: line["round"] == 30) == network.estimates(["c"])
        network.delete()
        assert process.wait() == 1
        assert re.fullmatch(f"error: .*{name}.*\n", process.stderr.read().decode())


def test_a_pipe_without_a_network_gets_the_list(server, client, name):
    with watching(server) as process:
        client.create(name, SPEC)
        assert first(process, lambda line: name in [each["network"] for each in line["networks"]])


def test_a_terminal_shows_names_as_text_and_outlives_a_restart(own_server):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120", "LINES": "30"}

    def shown_up_to(text):
        shown = b""
        while text.encode() not in shown:
            shown += os.read(ours, 65536)
        return shown.decode(errors="ignore")  # a read may end inside a letter

    with Client(own_server.url) as client:
        network = client.create("air", SPEC)
        feed(network, 200)
        with watching(own_server, "air", stdout=theirs, env=environment) as process:
            os.close(theirs)
            shown = shown_up_to("round 200") + shown_up_to("round 200")
            assert all(text in shown for text in (NAMES[0], r"b\x1b]0;title\x07\x9b2J", "[blink]pm", "solo filters"))
            assert not {"\x07", "\x9b"} & set(shown)
            own_server.kill()
            shown_up_to("reconnecting")
            own_server.start()
            feed(network, 10)
            shown_up_to("round 210")
            network.update(features=[*SPEC["features"], "wind"])
            shown_up_to("wind")
            process.send_signal(signal.SIGINT)
            shown_up_to("\x1b[?25h")  # the cursor is given back
            assert (process.wait(), process.stderr.read()) == (0, b"")
    os.close(ours)


@pytest.mark.parametrize(("arguments", "cause"), [(["missing"], "missing"), (["--node", "a"], "needs a network")])
def test_a_mistake_is_named(server, arguments, cause):
    with watching(server, *arguments) as process:
        assert process.wait() == 1
        assert re.fullmatch(f"error: .*{cause}.*\n", process.stderr.read().decode())


def drawn(screen, width, height):
    console = Console(width=width, color_system=None)
    with console.capture() as captured:
        console.print(screen.render(width, height, 2.0))
    return captured.get().splitlines()


def minutes_ago(minutes):
    return 1000 * (time.time() - 60 * minutes)


def listing(accepted, **figures):
    line = {"network": "air", "kind": "pooled", "nodes": 500, "accepted": accepted, "rejected": 0, "failure": None}
    return [line | {"msd": None, "last_seen": None, "statuses": {"ok": 500}} | figures]


def test_the_rate_comes_from_successive_listings_and_is_never_negative():
    screen = Screen(None)
    screen.take_listing(listing(1000), 0.0)
    screen.take_listing(listing(4000), 2.0)
    assert drawn(screen, 80, 24)[-1].split() == ["air", "pooled", "500", "1,500/s", "never", "-", "-"]
    screen.take_listing(listing(5), 3.0)
    assert drawn(screen, 80, 24)[-1].split()[3] == "-"


def test_the_list_shows_trouble_and_the_error_in_its_units():
    statuses = {"ok": 490, "warming": 7, "silent": 2, "faulty": 1}
    screen = Screen(None)
    screen.take_listing(listing(0, statuses=statuses, holdout_rmse=2.5, unit="ppb", last_seen=minutes_ago(20)), 0.0)
    assert " ".join(drawn(screen, 100, 24)[-1].split()) == "air pooled 2 silent, 1 faulty 500 - 20 min ago 2.50 ppb -"


def test_a_large_network_fits_the_screen_with_its_faults_first():
    node = {"status": "warming", "last_seen": minutes_ago(300), "value": 7.0, "w": [-0.123456] * 40}
    nodes = {f"n{k}": node for k in range(500)}
    nodes["n498"] = node | {"status": "silent", "detail": "it has stopped"}
    nodes["n499"] = node | {"status": "faulty", "detail": "its label is stuck"}
    screen = Screen("air")
    screen.take_listing(listing(0), 0.0)
    screen.take_start(parse_spec({"kind": "pooled", "features": 40}).layout(), {"msd_db": [None, 0.0, -10.0]})
    figures = {"round": 9, "samples": 9, "readings": 0, "msd": {"db": -21.0, "source": "estimated"}}
    screen.take_estimates({"network": "air", "kind": "pooled", **figures, "nodes": nodes})
    lines = drawn(screen, 60, 20)
    assert len(lines) < 20
    assert lines[2] == "MSD -21.0 dB (estimated)  █▅▁"
    assert " ".join(lines[6].split()) == "n499 faulty 5 h ago 7.00 -0.123 -0.123"
    assert lines[-3:] == [
        "n498: it has stopped",
        "n499: its label is stuck",
        "and 489 more nodes; choose some with --node",
    ]
