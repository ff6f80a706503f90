"""How smoothly the dashboard runs on a large fleet and on a dense headset, in Chromium without a GPU."""

import shutil
import tempfile
import time

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.measure import table
from sensorfit import Client
from sensorfit.simulators.air import air_fleet
from sensorfit.simulators.stream import FleetStream
from tests.servers import Server
from tests.service.dashboard.conftest import OFFLINE

SECONDS = 10
TIME_FRAMES = """() => {
    window.frames_at = [];
    requestAnimationFrame(function note(time) { frames_at.push(time); requestAnimationFrame(note); });
}"""


def fleet(client):
    sensors = air_fleet(nodes=10_000)
    stream = FleetStream(sensors)
    return client.create("fleet", sensors.spec("pooled")), lambda rounds: stream.take(rounds)[:2], 1, 40


def headset(client):
    random = np.random.default_rng(0)
    mixing = random.normal(size=(64, 64))
    network = client.create("headset", {"kind": "iva", "nodes": ["cap"], "channels": 64, "sample_rate": 1000})
    return network, lambda rounds: (None, random.laplace(size=(rounds, 1, 64)) @ mixing), 1000, 6000


def watch(browser, url, network, take, rate, backlog):
    page, burst = browser.new_page(viewport={"width": 1440, "height": 1000}), max(1, rate // 25)
    meter = page.context.new_cdp_session(page)
    meter.send("Performance.enable", {"timeDomain": "threadTicks"})

    def busy_seconds():
        return next(m["value"] for m in meter.send("Performance.getMetrics")["metrics"] if m["name"] == "TaskDuration")

    with network.stream() as stream:
        stream.send_rounds(*take(backlog))
        network.flush(fields=[])
        page.goto(f"{url}/#/{network.name}")
        page.locator(".wave, .values .uplot .u-axis:visible").first.wait_for()
        page.evaluate(TIME_FRAMES)
        started, busy = time.monotonic(), busy_seconds()
        for due in np.arange(1, SECONDS * rate // burst + 1) * burst / rate:
            stream.send_rounds(*take(burst))
            time.sleep(max(0, started + due - time.monotonic()))
        share = (busy_seconds() - busy) / (time.monotonic() - started)
    gaps = np.diff(page.evaluate("frames_at"))
    page.close()
    network.delete()
    return 1000 / gaps.mean(), np.percentile(gaps, 99), gaps.max(), f"{share:.0%}"


def main() -> None:
    cases = {"10,000 nodes, each once a second": fleet, "64 channels at 1 kHz": headset}
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(folder) as server,
        Client(server.url) as client,
        sync_playwright() as playwright,
    ):
        server.wait_until_ready()
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        header = ["Network", "Frames a second", "Frame p99, ms", "Longest, ms", "The page's thread is busy"]
        table(
            "The dashboard",
            header,
            ((label, *watch(browser, server.url, *make(client))) for label, make in cases.items()),
        )


if __name__ == "__main__":
    main()
