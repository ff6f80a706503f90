"""`/docs` in a browser that can reach nothing but the server."""

from tests.links import Nginx, needs_nginx
from tests.servers import Server


@needs_nginx
def test_the_viewer_works_offline_and_under_a_prefix(page, tmp_path):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    with (
        Server(tmp_path, environment={"SENSORFIT_ADMIN_TOKEN": "t" * 24}) as server,
        Nginx(tmp_path, server.port) as nginx,
    ):
        page.goto(f"{nginx.url}/docs")
        page.locator('[data-path="/healthz"]').click()
        page.get_by_role("button", name="Try it out").click()
        with page.expect_response(f"{nginx.url}/healthz") as answer:
            page.get_by_role("button", name="Execute").click()
        assert answer.value.ok
    assert all(url.startswith((nginx.url, "data:")) for url in requests)
