"""Real server processes, for tests and benchmarks."""

import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx

SENSORFIT = [sys.executable, "-m", "sensorfit_service"]


def wait_for(condition, seconds=120, what="the condition"):
    """Poll until `condition` gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


class Server:
    """`sensorfit serve` on a free port of the loopback, which it keeps when it is started again."""

    def __init__(self, folder, *arguments, command=SENSORFIT, **popen):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.data = self.folder / "data"
        self.port = 0
        self._arguments, self._command, self._popen = arguments, command, popen
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    @property
    def log(self):
        return (self.folder / "server.log").read_text()

    def start(self):
        arguments = ["serve", "--port", str(self.port), "--data", str(self.data), *map(str, self._arguments)]
        with (self.folder / "server.log").open("w") as log:
            self.process = subprocess.Popen([*self._command, *arguments], stdout=log, stderr=log, **self._popen)

        def listening():
            assert self.process.poll() is None, f"the server ended:\n{self.log}"
            return re.search(r"serving on (https?)://\S+:(\d+)\n", self.log)

        try:
            scheme, port = wait_for(listening, 400, "the server to listen").groups()
        except BaseException:
            self.kill()
            raise
        self.port, self.url = int(port), f"{scheme}://127.0.0.1:{port}"
        self.ws = self.url.replace("http", "ws", 1)
        self.http = httpx.Client(base_url=self.url, timeout=400)
        return self

    def wait_until_ready(self):
        wait_for(lambda: "all kernels are ready" in self.log, 400, "the kernels")
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """SIGTERM, and the exit status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(120)
