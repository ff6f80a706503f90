"""What a released version stored opens whole. A fixture is never made again."""

import json
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest

from sensorfit.protocol.changes import Retraction
from sensorfit.protocol.errors import Gone
from sensorfit_service.engine.network import Engine
from sensorfit_service.engine.requests import plan_retraction
from tests.servers import Server

FIXTURES = sorted((Path(__file__).parent / "fixtures").glob("format-*.zip"))


def assert_holds(now, then):
    """Later versions may say more, and may round differently."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == (pytest.approx(then, rel=1e-9, abs=1e-12) if isinstance(then, float) else then)


def assert_estimates_hold(now, then, replayed):
    """From a snapshot the model is the same. A replay takes today's algorithm, so is within the model's error."""
    assert_holds(now, {field: then[field] for field in ("kind", "round", "samples", "waiting")})
    assert list(now["nodes"]) == list(then["nodes"])
    for node, old in zip(now["nodes"].values(), then["nodes"].values(), strict=True):
        assert node["samples"] == old["samples"]
        if not replayed:
            assert_holds(node, {field: old[field] for field in ("w", "intercept", "demixing", "mean") if field in old})
        elif "w" in old:
            assert np.sum(np.square(np.subtract(node["w"], old["w"]))) < max(old["msd"], then["msd"]["value"])
            assert node["intercept"] == pytest.approx(old["intercept"], abs=old["msd"] ** 0.5)
        else:
            np.testing.assert_allclose(np.dot(node["demixing"], old["mixing"]), np.eye(len(old["demixing"])), atol=0.1)


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.stem)
def test_a_released_store_and_its_exports_open(tmp_path, fixture):
    with ZipFile(fixture) as archive:
        archive.extractall(tmp_path)
    with Server(tmp_path) as server:
        http = server.http
        assert http.get("/v1/networks").status_code == 401
        http.headers["Authorization"] = f"Bearer {(tmp_path / 'token').read_text()}"
        for kind in ("diffusion", "pooled", "iva"):
            said = json.loads((tmp_path / kind / "said.json").read_text())
            assert http.put("/v1/networks/copy/import", content=(tmp_path / kind / "export").read_bytes()).is_success
            for path, replayed in ((f"/v1/networks/{kind}", True), ("/v1/networks/copy", False)):
                now = {route: http.get(path + route).json() for route in said}
                assert_holds(now[""], said[""])
                assert_estimates_hold(now["/estimates"], said["/estimates"], replayed)
                for name, column in said["/history"].items():  # the last point is not stored: it is the present
                    assert_holds(now["/history"][name][: -1 - replayed], column[: -1 - replayed])
                resent = http.post(f"{path}/samples", content=(tmp_path / kind / "last-frame").read_bytes())
                assert resent.json()["duplicate"]
                flushed = http.post(f"{path}/flush").json()
                assert (said["/estimates"]["waiting"], flushed["waiting"]) == (20, 0)
                if kind == "pooled":
                    assert (
                        http.post(f"{path}/samples", json={"node": "b", "id": "late", "d": 1}).json()["accepted"] == 1
                    )
            http.delete("/v1/networks/copy")


@pytest.mark.parametrize("fixture", FIXTURES[1:], ids=lambda path: path.stem)
def test_a_released_record_opens_and_can_be_corrected(tmp_path, fixture):
    with ZipFile(fixture) as archive:
        archive.extractall(tmp_path)
    said, path = json.loads((tmp_path / "field" / "said.json").read_text()), "/v1/networks/field"
    with Server(tmp_path) as server:
        server.http.headers["Authorization"] = f"Bearer {(tmp_path / 'token').read_text()}"
        before = server.http.post(f"{path}/flush").json()
        assert_holds(server.http.get(f"{path}/outputs").json(), said["outputs"])
        now = server.http.post(f"{path}/predict", json=said["asked"]).json()
        for new, old in zip(now["predictions"], said["predicted"]["predictions"], strict=True):
            assert new["value"] == pytest.approx(old["value"], abs=old["std"])
        server.http.post(f"{path}/retract", json={"from": 0, "to": 60}).raise_for_status()
        assert server.http.post(f"{path}/flush").json()["samples"] == before["samples"] - len(before["nodes"])


def test_labels_from_before_the_record_are_said_to_be_gone():
    with ZipFile(FIXTURES[0]) as archive:
        engine = Engine.restore("old", archive.read("pooled/export"))
    with pytest.raises(Gone, match="not kept"):
        plan_retraction(engine, Retraction(**{"from": 0, "to": 2**62}))
    engine.flush()  # what waited is learnt now, and so is kept
    first = int(engine.record.lessons.rounds.tail["tick"][0])
    engine = Engine.restore("old", engine.snapshot())
    with pytest.raises(Gone, match=f"before tick {first} are no longer kept"):
        plan_retraction(engine, Retraction(**{"from": first - 1, "to": 2**62}))
    engine.apply(entry := plan_retraction(engine, Retraction(**{"from": first, "to": 2**62})), 0)
    assert entry.withdrawn == 20
