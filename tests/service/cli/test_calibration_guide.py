"""The guide's own commands, on files like those that it shows."""

import csv
import re
import shlex
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from tests.files import run

GUIDE = (Path(__file__).parents[3] / "docs" / "calibration.md").read_text(encoding="utf-8")
COMMANDS = list(map(shlex.split, re.findall(r"^\$ (.*)", GUIDE.replace("\\\n", ""), re.MULTILINE)))


def test_the_guide_calibrates_from_one_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    pm, rh, temp = random.uniform(10, 60, (3, 100))
    true = 0.5 * pm - 0.08 * rh + 6
    reference = true + random.normal(0, 0.1, 100)
    rows = (f"{i},roof,{reference[i] if i < 80 else ''},{pm[i]},{rh[i]},{temp[i]}\n" for i in range(100))
    Path("fleet.csv").write_text("time,sensor,reference,pm,rh,temp\n" + "".join(rows))
    run(*COMMANDS[0][1:])
    assert corrected() == pytest.approx(true, abs=0.3)


def corrected():
    with open("corrected.csv") as file:
        return [float(row["value"]) for row in csv.DictReader(file)]


def test_the_guide_calibrates_a_sensor_that_never_had_a_reference(tmp_path, monkeypatch, server):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    random = np.random.default_rng(0)
    sensors, station, true = ["time,sensor,pm,rh,temp"], ["Date;Hour;PM2.5;Beside"], []
    for hour in range(200):
        start = datetime(2024, 3, 13) + timedelta(hours=hour)
        pm, rh, temp = random.gamma(3, 5), random.uniform(30, 90), random.normal(10, 4)
        true += [0.5 * pm - 0.08 * rh + 6] * 4
        sensors += [
            f"{start:%FT%H}:{at}:00Z,{node},{pm},{rh},{temp}" for at in ("00", "30") for node in ("roof", "park")
        ]
        reading = -999 if hour == 1 else true[-1] + random.normal(0, 0.2)
        station.append(f"{start + timedelta(hours=1):%d.%m.%Y;%H};{str(reading).replace('.', ',')};roof")
    Path("sensors.csv").write_text("\n".join(sensors))
    Path("station.csv").write_text("\n".join(station))

    _, fit, send, curl = COMMANDS
    run(*fit[1:])
    assert corrected() == pytest.approx(true, abs=0.3)
    run(*send[1:], "--url", server.url, "--network", "calibration-guide")
    reply = server.http.post("/v1/networks/calibration-guide/predict", content=curl[-1])
    assert reply.json()["predictions"][0]["value"] == pytest.approx(0.5 * 17.9 - 0.08 * 71 + 6, abs=0.2)
