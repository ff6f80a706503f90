"""A simulated headset through the LSL bridge and a server, to an inlet.

liblsl listens on every address whatever its settings, so `trial` runs all of it in a network namespace of its own.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from tests.servers import SENSORFIT, Process, Server

ISOLATED = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
SETTINGS = """\
[ports]
IPv6 = disable
[multicast]
ResolveScope = machine
MachineAddresses = {127.0.0.1}
ListenAddress = 127.0.0.1
Interfaces = {127.0.0.1}
[lab]
KnownPeers = {127.0.0.1}
"""


def can_isolate():
    try:
        return subprocess.run([*ISOLATED, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def trial(folder, **plan):
    """What was sent and what came back, by the names that `_run` saves."""
    (folder / "lsl_api.cfg").write_text(SETTINGS)
    command = [*ISOLATED, sys.executable, "-m", "tests.headset", str(folder), json.dumps(plan)]
    environment = os.environ | {"LSLAPICFG": str(folder / "lsl_api.cfg")}
    subprocess.run(command, env=environment, cwd=Path(__file__).parents[1], check=True, timeout=500)
    return dict(np.load(folder / "trial.npz"))


def blinking(channels, rate, seconds):
    """Microvolts with the electrodes' offset, and the blinks in them."""
    rng, times = np.random.default_rng(0), np.arange(int(seconds * rate)) / rate
    blink = sum(200 * np.exp(-(((times - at) / 0.08) ** 2)) for at in np.arange(2, seconds, 3.3))
    brain = rng.laplace(size=(len(times), channels - 1)) @ rng.normal(0, 8 / channels**0.5, (channels - 1, channels))
    return 5000 + brain + np.outer(blink, np.geomspace(1, 0.05, channels)), blink


def _run(folder, channels, rate, seconds, chunk, paced, arguments=()):
    assert not Path("/proc/net/route").read_text().splitlines()[1:], "this must run where no network can be reached"
    import pylsl

    header = pylsl.StreamInfo("cap", "EEG", channels + 1, rate, pylsl.cf_float32, "test-cap")
    header.set_channel_labels([*(f"E{i}" for i in range(channels)), "counter"])
    header.set_channel_types(["EEG"] * channels + ["misc"])
    header.set_channel_units("microvolts")
    outlet, (x, blink) = pylsl.StreamOutlet(header), blinking(channels, rate, seconds)
    with Server(folder / "server") as server:
        command = [*SENSORFIT, "bridge", "lsl", "--network", "eeg", "--url", server.url]
        refusal = subprocess.run([*command, "--stream", "cup", "--wait", "0"], capture_output=True, text=True).stderr
        with Process(folder / "bridge.log", [*command, *arguments]) as bridge:
            bridge.says("cleaning").until(outlet.have_consumers)
            inlet = pylsl.StreamInlet(pylsl.resolve_byprop("name", "cap-cleaned", timeout=60)[0], as_numpy=True)
            inlet.open_stream(60)
            stamps, start = pylsl.local_clock() + np.arange(len(x)) / rate, time.monotonic()
            received, delays, count = [], [], 0
            for first in range(0, len(x), chunk):
                time.sleep(max(0, start + first / rate - time.monotonic()) if paced else 0)
                rows, pushed = np.arange(first, min(first + chunk, len(x))), time.monotonic()
                outlet.push_chunk(np.c_[x[rows], rows], stamps[rows].tolist())
                while count <= rows[-1]:
                    received.append(inlet.pull_chunk(120, min_samples=1))
                    assert len(received[-1][1]), f"only {count} samples came back:\n{bridge.log}"
                    count += len(received[-1][1])
                delays.append(time.monotonic() - pushed)
            labels, units = inlet.info().get_channel_labels(), inlet.info().get_channel_units()
            status = bridge.stop()
    cleaned, cleaned_stamps = map(np.concatenate, zip(*received, strict=True))
    results = {"cleaned": cleaned, "cleaned_stamps": cleaned_stamps, "delays": delays, "refusal": refusal}
    np.savez(folder / "trial.npz", blink=blink, stamps=stamps, labels=labels, units=units, status=status, **results)


if __name__ == "__main__":
    _run(Path(sys.argv[1]), **json.loads(sys.argv[2]))
