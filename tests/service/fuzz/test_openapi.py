"""Schemathesis, against the OpenAPI document of a real server."""

import json
import subprocess
import sys

from tests.service.fuzz.mutations import SCALE, SPECS

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_no_request_gives_a_server_error_or_an_undocumented_reply(own_server, tmp_path):
    server = own_server.wait_until_ready()
    for name, spec in SPECS.items():
        server.http.put(f"/v1/networks/{name}", json=spec).raise_for_status()
    # Most requests name a network that exists, or they would all end at the 404. Creating and deleting use others.
    (tmp_path / "schemathesis.toml").write_text(f"""
        [dictionaries.networks]
        values = {json.dumps(list(SPECS))}
        [[operations]]
        exclude-operation-id-regex = "^(create|delete|import)_network"
        parameters = {{ "path.name" = {{ dictionary = "networks", probability = 0.9 }} }}
    """)
    options = f"--checks {CHECKS} --seed 1 --generation-database none --suppress-health-check all --no-color"
    options += (
        f" --max-examples {6 * SCALE} --phases {'examples,fuzzing' if SCALE == 1 else 'examples,coverage,fuzzing'}"
    )
    run = subprocess.run(
        [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", *options.split()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    print(run.stdout, run.stderr)
    assert run.returncode == 0
    assert "Traceback" not in server.log
    listed = server.http.get("/v1/networks").json()["networks"]
    assert [line for line in listed if line["failure"]] == []
