"""The guide's own commands, on files like those that it shows."""

import csv
import io
import re
import shlex
from datetime import datetime, timedelta
from pathlib import Path
from string import Template

import numpy as np
import pytest

from tests.files import run

GUIDE = (Path(__file__).parents[3] / "docs" / "calibration.md").read_text(encoding="utf-8")
VARIABLES = dict(re.findall(r"^\$ (\w+)='([^']*)'", GUIDE, re.MULTILINE))
COMMANDS = [
    shlex.split(Template(line).substitute(VARIABLES)) for line in re.findall(r"^\$ ([a-z].*)", GUIDE, re.MULTILINE)
]


def values(text):
    return [float(row["value"] or "nan") for row in csv.DictReader(io.StringIO(text))]


def test_the_guide_goes_from_the_station_into_the_field(tmp_path, monkeypatch, server, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    random = np.random.default_rng(0)
    sensors, station, true = [], ["Date;Hour;PM2.5;Beside"], []
    for hour in range(400):
        start = datetime(2024, 3, 13) + timedelta(hours=hour)
        pm, rh, temp = random.gamma(3, 5) + 5, random.uniform(30, 90), random.normal(10, 4)
        true += [0.5 * pm - 0.08 * rh + 6] * 4
        sensors += [
            f"{start:%FT%H}:{at}:00Z,{node},{pm},{rh},{temp}\n" for at in ("00", "30") for node in ("roof", "park")
        ]
        reading = -999 if hour == 1 else true[-1] + random.normal(0, 0.2)
        station.append(f"{start + timedelta(hours=1):%d.%m.%Y;%H};{str(reading).replace('.', ',')};roof")
    header = "time,sensor,pm,rh,temp\n"
    Path("sensors.csv").write_text(header + "".join(sensors[:1360]))
    Path("april.csv").write_text(header + "".join(sensors[1360:]))
    Path("station.csv").write_text("\n".join(station))

    evaluate, fit, apply, send, outputs, retract = (command[1:] for command in COMMANDS)
    assert "Calibrated: 1 of 1 nodes meet it" in run(*evaluate).stdout
    assert run(*fit).stdout.startswith("node,w_pm,w_rh,w_temp,intercept")
    run(*apply)
    assert values(Path("corrected.csv").read_text()) == pytest.approx(true[1360:], abs=0.3)

    def path(url):
        return url.replace("http://127.0.0.1:8000", "").replace("/air/", f"/{name}/")

    run(*send, "--url", server.url, "--network", name)
    assert values(server.http.get(path(outputs[0])).text)[100:] == pytest.approx(true[100:1360], abs=1)
    assert server.http.post(path(retract[0]), content=retract[-1]).json() == {"retracted": 23}
