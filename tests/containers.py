"""The compose file's services as local processes, with folders for their paths and loopback ports for addresses."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from tests.brokers import syncs_every_write
from tests.mosquitto import reserved_port
from tests.servers import Process

ROOT = Path(__file__).parent.parent
PORTS = "8000|1883|9090|4222|6222"


@cache
def compose_command():
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]):
            asked = subprocess.run([*command, "config", "--help"], capture_output=True, text=True)
            if asked.returncode == 0 and "--format" in asked.stdout:  # version 1 lacks it
                return command
    return None


def compose_config(variables, *profiles):
    """`docker compose config`, with these variables and no `.env`."""
    command = [*compose_command(), "--env-file", os.devnull, *(f"--profile={each}" for each in profiles)]
    others = {name: value for name, value in os.environ.items() if not name.startswith(("SENSORFIT_", "COMPOSE_"))}
    return subprocess.run(
        [*command, "config", "--format", "json"], cwd=ROOT, env=others | variables, capture_output=True, text=True
    )


def instruction(name):
    """The arguments of each such line in the Dockerfile."""
    return re.findall(rf"^{name} (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)


class Stack:
    def __init__(self, folder, config, resources):
        self._folder, self._config, self._resources = folder, config, resources
        self._ports = {}

    def port(self, service, inside):
        if (service, int(inside)) not in self._ports:
            self._ports[service, int(inside)] = self._resources.enter_context(reserved_port()).getsockname()[1]
        return self._ports[service, int(inside)]

    def start(self, name):
        service = self._config["services"][name]
        command = service.get("command")
        if "build" in service:
            own = service.get("entrypoint")  # which also sets the image's command aside
            command = (own or json.loads(*instruction("ENTRYPOINT"))) + (
                command or ([] if own else json.loads(*instruction("CMD")))
            )
        elif command[0].startswith("-"):  # the image's entry point is the program that it is named for
            command = [service["image"].partition(":")[0].rpartition("/")[2], *command]
        for mount in service.get("volumes", []):
            if mount["type"] == "bind":
                self._write(name, mount["target"], self._local(name, _for_this_machine(Path(mount["source"]))))
            else:
                volume, target = self._folder / "volumes" / mount["source"], Path(self._local(name, mount["target"]))
                for folder in (volume, target.parent):
                    folder.mkdir(parents=True, exist_ok=True)
                if not target.exists():
                    target.symlink_to(volume)
        words = [self._local(name, word.replace("$$", "$")) for word in command]
        return self._resources.enter_context(Process(self._folder / f"{name}.log", words, self._environment(name)))

    def healthy(self, name):
        (check,) = instruction("HEALTHCHECK")
        command = json.loads(check.partition(" CMD ")[2])
        return subprocess.run(command, env=os.environ | self._environment(name), capture_output=True).returncode == 0

    def _environment(self, name):
        service = self._config["services"][name]
        image = dict(word.split("=") for line in instruction("ENV") for word in shlex.split(line))
        given = (image if "build" in service else {}) | service.get("environment", {})
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
        return {key: self._local(name, value) for key, value in given.items()} | {"PATH": path}

    def _write(self, name, target, text):
        path = Path(self._local(name, target))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def _local(self, name, text):
        services = "|".join(self._config["services"])

        def address(found):
            return f"{'127.0.0.1:' if found[1] else ''}{self.port(found[1] or name, found[2])}"

        text = re.sub(rf"\b(?:({services}):)?({PORTS})\b", address, text).replace("0.0.0.0", "127.0.0.1")
        return re.sub(r"(?<![\w/])/(?=(data|etc|mosquitto|prometheus|tokens)\b)", f"{self._folder / name}/", text)


def _for_this_machine(file):
    text = file.read_text()
    if file.name == "nats.conf" and not syncs_every_write():
        return text.replace("sync_interval: always", "")
    return text + "user root\n" if file.name == "mosquitto.conf" else text  # as root, it would become another user
