"""Real server processes, for tests and benchmarks."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx

SENSORFIT = [sys.executable, "-m", "sensorfit_service"]


def patched(code):
    """The command, with this code run first."""
    return [sys.executable, "-c", f"{code}\nfrom sensorfit_service.cli.app import main\nmain()"]


def wait_for(condition, seconds=120, what="the condition"):
    """Poll until `condition` gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


class Process:
    """A command with its output in a file. It may be started again."""

    def __init__(self, log, command, environment=None, **popen):
        self._log, self._command = Path(log), list(map(str, command))
        self._popen = {"env": os.environ | environment, **popen} if environment else popen
        self._log.parent.mkdir(parents=True, exist_ok=True)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    @property
    def log(self):
        return self._log.read_text()

    def start(self):
        with self._log.open("w") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, **self._popen)
        return self

    def until(self, condition, what="the condition"):
        def holds():
            assert self.process.poll() is None, f"{self._command} ended:\n{self.log}"
            return condition()

        return wait_for(holds, 400, what)

    def says(self, text, times=1):
        self.until(lambda: self.log.count(text) >= times, repr(text))
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """SIGTERM, and the exit status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(120)


class Server(Process):
    """`sensorfit serve` on a free port of the loopback, which it keeps when it is started again."""

    def __init__(self, folder, *arguments, command=SENSORFIT, **popen):
        self.folder = Path(folder)
        self.data = self.folder / "data"
        self.port = 0
        self._program, self._arguments = command, arguments
        self.process = None
        super().__init__(self.folder / "server.log", command, **popen)

    def start(self):
        self._command = list(
            map(str, [*self._program, "serve", "--port", self.port, "--data", self.data, *self._arguments])
        )
        super().start()
        try:
            listening = self.until(
                lambda: re.search(r"serving on (https?)://\S+:(\d+)\n", self.log), "the server to listen"
            )
        except BaseException:
            self.kill()
            raise
        scheme, port = listening.groups()
        self.port, self.url = int(port), f"{scheme}://127.0.0.1:{port}"
        self.ws = self.url.replace("http", "ws", 1)
        self.http = httpx.Client(base_url=self.url, timeout=400)
        return self

    def wait_until_ready(self):
        return self.says("all kernels are ready")
