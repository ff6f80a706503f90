"""The delay from an LSL outlet, through the bridge and a server, to an inlet. It needs `unshare` and `ip`."""

import tempfile
from pathlib import Path

import numpy as np

from tests.headset import trial

RATE, SECONDS, CHUNK = 500, 20, 5


def main() -> None:
    for channels in (32, 64):
        with tempfile.TemporaryDirectory() as folder:
            got = trial(Path(folder), channels=channels, rate=RATE, seconds=SECONDS, chunk=CHUNK, paced=True)
        median, p99, worst = 1000 * np.quantile(got["delays"][1:], [0.5, 0.99, 1])
        print(
            f"{channels} channels at {RATE} Hz in chunks of {CHUNK}: {len(got['cleaned'])} of {len(got['stamps'])} "
            f"samples; delay p50 {median:.1f} ms, p99 {p99:.1f} ms, worst {worst:.1f} ms"
        )


if __name__ == "__main__":
    main()
