import re
from urllib.parse import urljoin

import pytest

from sensorfit_service.dashboard.routes import STATIC


def test_the_page_and_all_that_it_loads_come_from_the_package(server):
    waiting, served = ["/"], {}
    while waiting:
        path = waiting.pop()
        served[path] = reply = server.http.get(path).raise_for_status()
        links = re.findall(r'(?:<link .*href=|src=|^import .* from )"([^"]+)"', reply.text, re.MULTILINE)
        waiting += {urljoin(path, link) for link in links} - served.keys()
    shipped = [path for path in STATIC.rglob("*.*") if path.suffix not in (".html", ".txt")]
    assert served.keys() == {"/"} | {f"/static/{path.relative_to(STATIC).as_posix()}" for path in shipped}
    assert served["/static/main.js"].headers["content-type"] == "text/javascript; charset=utf-8"


def test_the_policy_allows_nothing_inline_foreign_or_framed(server):
    policy = dict(part.split(" ", 1) for part in server.http.get("/").headers["content-security-policy"].split("; "))
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert {value for name, value in policy.items() if name.endswith("-src")} == {"'none'", "'self'"}


def test_a_file_is_sent_again_only_when_it_has_changed(server):
    tag = server.http.get("/static/main.js").headers["etag"]
    assert server.http.get("/static/main.js", headers={"If-None-Match": tag}).status_code == 304
    assert server.http.get("/static/dom.js", headers={"If-None-Match": tag}).status_code == 200


@pytest.mark.parametrize("path", ["missing.js", "%2e%2e/routes.py", "vendor", ""])
def test_nothing_else_is_served(server, path):
    assert server.http.get(f"/static/{path}").status_code == 404


def test_signals_are_refused_with_the_cause(server, client, name):
    client.create(name, {"kind": "pooled", "features": 1, "nodes": ["a"]})
    client.create(f"{name}-iva", {"kind": "iva", "channels": 2, "nodes": ["a"]})
    for path, status, cause in [("/signals?node=a", 422, "/outputs"), ("-iva/signals?node=a,b", 404, "no node 'a,b'")]:
        refusal = server.http.get(f"/v1/networks/{name}{path}")
        assert (refusal.status_code, cause in refusal.json()["error"]["message"]) == (status, True)
