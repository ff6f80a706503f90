"""Real NATS servers, and sensorfit clusters on them, for tests and benchmarks."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import httpx
import pytest

from sensorfit_service.settings import Nats
from sensorfit_service.store.jetstream import JetStreamStore, Listing
from sensorfit_service.store.jetstream.broker import Broker
from sensorfit_service.store.jetstream.register import Register
from tests.certificates import self_signed
from tests.servers import Server, wait_for

NATS_SERVER = shutil.which("nats-server", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))

PASSWORD = "a-password-for-nats"

needs_nats = pytest.mark.skipif(not NATS_SERVER, reason="needs nats-server on the PATH")


def _reserve_port(held):
    """A port that is not handed to anyone else while a broker is down. The broker can bind it all the same."""
    holder = held.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


@cache
def syncs_every_write():
    """nats-server has the setting from 2.10 on."""
    version = subprocess.run([NATS_SERVER, "--version"], capture_output=True, text=True, check=True).stdout
    return tuple(map(int, version.rpartition("v")[2].split(".")[:2])) >= (2, 10)


async def connected(urls):
    broker = Broker(Nats(urls), "test")
    await broker.connect()
    return broker


async def jetstream_store(urls, owner="test"):
    broker = await connected(urls)
    catalogue = Register(broker, "networks", Listing)
    await catalogue.open()
    return JetStreamStore(broker, catalogue, owner)


class NatsServer:
    def __init__(self, folder, held):
        self.name, self.folder = folder.name, folder
        self.port, self.route_port, self.monitor_port = (_reserve_port(held) for _ in range(3))
        self.url = f"nats://127.0.0.1:{self.port}"
        self.process = None

    def configure(self, peers, settings, syncs):
        routes = ", ".join(f'"nats://127.0.0.1:{peer.route_port}"' for peer in peers if peer is not self)
        cluster = f"cluster {{ name: test, listen: 127.0.0.1:{self.route_port}, routes: [{routes}] }}"
        sync = ", sync_interval: always" if syncs and syncs_every_write() else ""
        self.folder.mkdir(parents=True)
        (self.folder / "nats.conf").write_text(
            f"server_name: {self.name}\nlisten: 127.0.0.1:{self.port}\nhttp: 127.0.0.1:{self.monitor_port}\n"
            f'jetstream {{ store_dir: "{self.folder}"{sync} }}\n{cluster if routes else ""}\n{settings}\n'
        )

    def start(self):
        with (self.folder / "nats.log").open("a") as log:
            self.process = subprocess.Popen([NATS_SERVER, "-c", self.folder / "nats.conf"], stdout=log, stderr=log)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def state(self, page="jsz?streams=1"):
        """A monitoring page, or nothing while the broker does not answer."""
        try:
            return httpx.get(f"http://127.0.0.1:{self.monitor_port}/{page}", verify=False).json()
        except httpx.TransportError:
            return {}

    def streams(self):
        return [
            stream for account in self.state().get("account_details", []) for stream in account.get("stream_detail", [])
        ]


class Brokers:
    """One nats-server or a cluster of them, on free ports of the loopback."""

    def __init__(self, folder, count=3, settings="", syncs=True):
        self._held = ExitStack()
        self.all = [NatsServer(Path(folder) / f"broker-{index}", self._held) for index in range(count)]
        self.urls = ",".join(broker.url for broker in self.all)
        for broker in self.all:
            broker.configure(self.all, settings, syncs)

    def __enter__(self):
        with self._held:
            for broker in self.all:
                broker.start()
                self._held.callback(broker.kill)
            self.wait_until_whole()
            self._held = self._held.pop_all()
        return self

    def __exit__(self, *_):
        self._held.close()

    def wait_until_whole(self):
        def serves(broker):
            assert broker.process.poll() is None, (broker.folder / "nats.log").read_text()
            state = broker.state()
            return state.get("meta_cluster", {}).get("leader") if len(self.all) > 1 else state.get("config")

        wait_for(lambda: all(map(serves, self.all)), what="the brokers")

    def leader_of(self, network):
        """The broker that leads a network's stream."""

        def leads(broker):
            streams = [stream for stream in broker.streams() if stream["name"].startswith(f"sensorfit_{network}_")]
            return any(stream.get("cluster", {}).get("leader") == broker.name for stream in streams)

        return wait_for(lambda: next(filter(leads, self.all), None), what="a leader")

    def bytes_from(self, purpose):
        """What the servers' connections for one purpose have sent."""
        connections = [each for broker in self.all for each in broker.state("connz")["connections"]]
        return sum(each["in_bytes"] for each in connections if each.get("name") == f"sensorfit {purpose}")

    def copies(self):
        """How many running brokers hold each stream."""
        names = [stream["name"] for broker in self.all for stream in broker.streams()]
        return {name: names.count(name) for name in names}


@contextmanager
def secured_broker(folder):
    """One that wants a password and a client's certificate, and the settings that it takes."""
    cert, key = self_signed(folder)
    settings = f"""
        authorization {{ user: sensorfit, password: "{PASSWORD}", timeout: 30 }}
        tls {{ cert_file: "{cert}", key_file: "{key}", ca_file: "{cert}", verify: true, timeout: 30 }}
    """
    with Brokers(folder, 1, settings) as brokers:
        yield (
            brokers.all[0],
            Nats(brokers.urls.replace("nats://", f"tls://sensorfit:{PASSWORD}@"), None, cert, cert, key),
        )


class Member(Server):
    """A server of a cluster."""

    @property
    def name(self):
        return self.log.partition("joined the cluster as ")[2].partition("\n")[0]

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def owners(self):
        """The server of each network that is being served, as this one sees it."""
        lines = self.http.get("/v1/networks").json().get("networks", [])
        return {line["network"]: line["server"] for line in lines if not line["failure"]}


class Cluster:
    """Servers on the same brokers."""

    def __init__(self, folder, urls, count=2, *options, **popen):
        folders = (Path(folder) / f"server-{index}" for index in itertools.count())
        self._new = (Member(each, "--nats", urls, *options, **popen) for each in folders)
        self._count, self.servers = count, []

    def __enter__(self):
        try:
            self.resize(self._count)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for server in self.servers:
            if server.process:
                server.kill()

    def resize(self, count):
        while len(self.servers) > count:
            self.servers.pop().stop()
        self.servers += (new := list(itertools.islice(self._new, count - len(self.servers))))
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda server: server.start().wait_until_ready(), new))
        wait_for(lambda: all(server.http.get("/readyz").is_success for server in new), what="the servers")

    @property
    def urls(self):
        return [server.url for server in self.servers]

    def owner_and_other(self, network):
        """The server that runs a network, and one that does not. All must be running."""
        servers = {server.name: server for server in self.servers}
        owner = wait_for(lambda: servers.get(self.servers[0].owners().get(network)), what="an owner")
        return owner, next(server for server in self.servers if server is not owner)
