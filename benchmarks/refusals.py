"""How soon a server under a memory cap refuses input that is too large or too deep."""

import tempfile
import time

from benchmarks.measure import table
from tests.servers import Server
from tests.service.fuzz.oversized import AIR, CASES, SPARE_BYTES, cap_memory


def refusal(server, case):
    method, route, make_body = CASES[case]
    body, started = make_body(), time.perf_counter()
    response = server.http.request(method, AIR + route, content=body)
    return case, response.status_code, time.perf_counter() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        cap_memory(server)
        title = f"Refusing bad input, with {SPARE_BYTES >> 20} MiB to spare"
        table(title, ["Input", "HTTP status", "Seconds"], (refusal(server, case) for case in CASES))


if __name__ == "__main__":
    main()
