"""On a busy machine a lease may run out at any moment, so tests take a retryable refusal as a reason to try again."""

from websockets.exceptions import ConnectionClosedError, InvalidStatus

from sensorfit.protocol.errors import Unavailable
from tests.checker import SPECS
from tests.servers import wait_for

SPEC = SPECS["diffusion"]


def patiently(work):
    def attempt():
        try:
            return [work()]
        except (Unavailable, TimeoutError):
            return None
        except InvalidStatus as refusal:
            assert refusal.response.status_code == 503
        except ConnectionClosedError as closed:
            assert closed.rcvd.code == 4503

    return wait_for(attempt, what="the cluster to answer")[0]


def ask(server, method, path, **request):
    def attempt():
        response = server.http.request(method, f"/v1/networks/{path}".rstrip("/"), **request)
        return response.status_code != 503 and [response]

    return wait_for(attempt, what=f"{method} {path}")[0]
