"""What the theory predicts for a network."""

import asyncio
import time
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from fastapi import APIRouter, Request, Response

from sensorfit.protocol.errors import Overloaded
from sensorfit.protocol.specs import BaseSpec
from sensorfit.protocol.theory import TheoryAnswer, TheoryQuestion
from sensorfit_service.api.requests import PREFIX, Json, NetworkName, as_model, networks_of, read_body
from sensorfit_service.api.schemas import gives, json_of, takes
from sensorfit_service.engine.theory import Observed, answer, observe
from sensorfit_service.runtime.runner import Runner

MAX_WAITING = 8
_MAX_QUESTION_BYTES = 2**20
_SLOW_SECONDS = 1.0
_REUSE_FACTOR = 10

router = APIRouter(prefix=PREFIX, tags=["theory"])


@dataclass(frozen=True)
class _Kept:
    spec: BaseSpec
    until: float
    body: str


class Analyst:
    """Answers one question at a time, on a thread and a copy, so that no network waits and memory stays bounded."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._waiting = 0
        self._kept: WeakKeyDictionary[Runner, _Kept] = WeakKeyDictionary()

    async def ask(self, runner: Runner, question: TheoryQuestion | None) -> str:
        """Dashboards poll without a question. A slow answer to that is reused, or they would keep a core busy."""
        if self._waiting >= MAX_WAITING:
            raise Overloaded(f"{MAX_WAITING} questions wait for the theory; try again shortly")
        self._waiting += 1
        try:
            async with self._turn:
                kept, spec, start = self._kept.get(runner), runner.engine.spec, time.monotonic()
                if question is None and kept and kept.spec is spec and start < kept.until:
                    return kept.body
                observed = await runner.read(observe)
                body, seconds = await asyncio.to_thread(_timed_answer, observed, question or TheoryQuestion())
                if question is None and seconds > _SLOW_SECONDS:
                    self._kept[runner] = _Kept(spec, start + _REUSE_FACTOR * seconds, body)
                return body
        finally:
            self._waiting -= 1


def _timed_answer(observed: Observed | str, question: TheoryQuestion) -> tuple[str, float]:
    """The answer as JSON, and the seconds of CPU that it took."""
    start = time.thread_time()
    return answer(observed, question).model_dump_json(), time.thread_time() - start


@router.get("/{name}/theory", responses=gives(TheoryAnswer))
async def get_theory(name: NetworkName, request: Request) -> Response:
    """Stability, steady state and learning curve, from the statistics of the network's recent samples."""
    return Json(await request.app.state.analyst.ask(networks_of(request)[name], None))


@router.post("/{name}/theory", responses=gives(TheoryAnswer), openapi_extra=takes(json_of(TheoryQuestion)))
async def ask_theory(name: NetworkName, request: Request) -> Response:
    """The same from given statistics, for another step size, or for a wanted MSD. It changes nothing."""
    question = as_model(TheoryQuestion, await read_body(request, _MAX_QUESTION_BYTES) or b"{}")
    return Json(await request.app.state.analyst.ask(networks_of(request)[name], question))
