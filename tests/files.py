"""A small fleet as a file, and the commands run on it in this process."""

import json

import numpy as np
from typer.testing import CliRunner

from sensorfit_service.cli.app import app

COLUMNS = ["--node", "node", "--time", "time", "--d", "ref", "--x", "pm", "--x", "rh"]
HEADER = "time,node,ref,pm,rh\n"
SLOPES = [0.5, -0.08]
OFFSETS = {"a": 5.0, "b": 3.0, "c": 4.0}


def fleet_lines(hours=400, noise=0.3):
    """Node c starts late, and each node misses a fifth of the hours."""
    random = np.random.default_rng(0)
    lines = []
    for hour in range(hours):
        for node, offset in OFFSETS.items():
            if random.random() < 0.8 and (node != "c" or hour > hours // 4):
                pm, rh = random.gamma(3, 5), random.uniform(30, 90)
                ref = SLOPES[0] * pm + SLOPES[1] * rh + offset + random.normal(0, noise)
                lines.append(f"{np.datetime64('2024-01-01T00:00') + 60 * hour},{node},{ref:.3f},{pm:.3f},{rh:.3f}\n")
    return lines


def write(path, lines):
    path.write_text(HEADER + "".join(lines))
    return path


def run(*arguments, **options):
    """A user's mistake is raised as its error."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == 0, result.output
    return result


def estimates(*arguments, **options):
    """The estimates object, without what a server and its clock add."""
    found = json.loads(run(*arguments, "--json", **options).stdout)
    nodes = {name: node | {"last_seen": None} for name, node in found["nodes"].items()}
    return found | dict.fromkeys(["network", "id", "revision", "last_seen"]) | {"nodes": nodes}
