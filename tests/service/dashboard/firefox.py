"""Firefox, driven through WebDriver BiDi. Unlike Playwright's pages, its tabs can really be in the background."""

import itertools
import json
import re
from contextlib import contextmanager

from websockets.sync.client import connect

from tests.servers import Process, wait_for

OFFLINE = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.trr.mode": 5,
    "dom.ipc.processPrelaunch.enabled": False,
}


class Firefox:
    def __init__(self, socket):
        self._socket, self._ids = socket, itertools.count()
        self.errors = []
        self._ask("session.new", capabilities={})
        self._ask("session.subscribe", events=["log.entryAdded"])
        self._tab = self._ask("browsingContext.create", type="tab")["context"]

    def _ask(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(120)))["type"] == "event":
            if message["params"]["type"] == "javascript" and message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def goto(self, url):
        self._ask("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    def evaluate(self, expression):
        answer = self._ask("script.evaluate", expression=expression, target={"context": self._tab}, awaitPromise=True)
        return answer["result"].get("value")

    def text(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({selector!r})].map(each => each.textContent).join(' ')")

    def shows(self, selector, pattern):
        wait_for(lambda: re.search(pattern, self.text(selector)), what=f"{pattern!r} in {selector}")

    @contextmanager
    def behind_another_tab(self):
        other = self._ask("browsingContext.create", type="tab")["context"]
        wait_for(lambda: self.evaluate("document.hidden"), what="the tab to be hidden")
        yield
        self._ask("browsingContext.close", context=other)
        self._ask("browsingContext.activate", context=self._tab)


@contextmanager
def launched(program, folder):
    (folder / "user.js").write_text("".join(f"user_pref({json.dumps(pref)[1:-1]});\n" for pref in OFFLINE.items()))
    command = [program, "--headless", "--no-remote", "--profile", folder, "--remote-debugging-port", 0]
    with Process(folder / "firefox.log", command, {"HOME": str(folder)}) as process:
        address = process.until(lambda: re.search(r"listening on (ws://\S+)\n", process.log), "Firefox to listen")[1]
        with connect(f"{address}/session", proxy=None, max_size=None) as socket:
            yield Firefox(socket)
