"""What a released version stored opens whole. A fixture is never made again."""

import json
from pathlib import Path
from zipfile import ZipFile

import pytest

from tests.servers import Server


def assert_holds(now, then):
    """Later versions may say more, and another processor may round a replay differently."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == (pytest.approx(then, rel=1e-6, abs=1e-9) if isinstance(then, float) else then)


@pytest.mark.parametrize("version", [1])
def test_a_released_store_and_its_exports_open(tmp_path, version):
    with ZipFile(Path(__file__).parent / "fixtures" / f"format-{version}.zip") as archive:
        archive.extractall(tmp_path)
    with Server(tmp_path) as server:
        http = server.http
        assert http.get("/v1/networks").status_code == 401
        http.headers["Authorization"] = f"Bearer {(tmp_path / 'token').read_text()}"
        for kind in ("diffusion", "pooled", "iva"):
            said = json.loads((tmp_path / kind / "said.json").read_text())
            assert said["/estimates"].pop("network") == kind
            assert http.put("/v1/networks/copy/import", content=(tmp_path / kind / "export").read_bytes()).is_success
            for path in (f"/v1/networks/{kind}", "/v1/networks/copy"):
                assert_holds({route: http.get(path + route).json() for route in said}, said)
                resent = http.post(f"{path}/samples", content=(tmp_path / kind / "last-frame").read_bytes())
                assert resent.json()["duplicate"]
                flushed = http.post(f"{path}/flush").json()
                assert (said["/estimates"]["waiting"], flushed["waiting"]) == (20, 0)
            http.delete("/v1/networks/copy")
        assert (
            http.post("/v1/networks/pooled/samples", json={"node": "b", "id": "late", "d": 1}).json()["accepted"] == 1
        )
