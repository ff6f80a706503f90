"""Samples in and acks out, by POST and by websocket."""

import asyncio

import msgspec
from fastapi import APIRouter, Request, Response, WebSocket

from sensorfit.protocol.errors import Overloaded, SensorfitError
from sensorfit.protocol.messages import Ack, Batch, Refusal, Sample
from sensorfit_service.api.errors import refusal_response
from sensorfit_service.api.requests import PREFIX, Json, NetworkName, networks_of, read_body
from sensorfit_service.api.schemas import BINARY, Producer, gives, json_of, takes
from sensorfit_service.api.sockets import converse
from sensorfit_service.engine.admission import Answer
from sensorfit_service.engine.network import Engine
from sensorfit_service.runtime.runner import Runner

MAX_UNSENT_ACKS = 4096
"""A gateway that does not read its acks is not read from either. Each rejection in an ack counts as another."""

router = APIRouter(prefix=PREFIX, tags=["samples"])

_encode = msgspec.json.Encoder().encode
_EXAMPLE = {"producer": "gateway-1", "seq": 1, "samples": [{"node": "a", "d": 11.7, "x": [10.6, 62.2, 27.6]}]}


@router.post(
    "/{name}/samples",
    responses=gives(Ack),
    openapi_extra=takes(json_of(Batch, Sample, examples=[_EXAMPLE]) | BINARY),
)
async def post_samples(name: NetworkName, request: Request) -> Response:
    """Send one message, as JSON or a binary frame. The websocket at this address takes a stream of them."""
    runner = networks_of(request)[name]
    body = await read_body(request)
    if runner.inbox.full:
        raise Overloaded(f"network {name!r} is taking samples as fast as it can; send this again shortly")
    answered: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
    runner.submit(body, lambda answer: None if answered.cancelled() else answered.set_result(answer))
    answer = await answered
    return Json(_encode(answer)) if isinstance(answer, Ack) else refusal_response(answer, numbered=True)


@router.get("/{name}/producers/{producer:path}", responses=gives(Producer))
async def get_producer(name: NetworkName, producer: str, request: Request) -> Response:
    """How far a producer has got, for a sender that picks up where it left off."""

    def look(engine: Engine) -> bytes:
        return _encode({"seq": engine.admission.producers.last_seq(producer), "resets": dict(engine.admission.resets)})

    return Json(await networks_of(request)[name].read(look))


@router.websocket("/{name}/samples")
async def stream_samples(name: NetworkName, websocket: WebSocket) -> None:
    gateway = _Gateway(websocket, networks_of(websocket)[name])
    await converse(websocket, gateway.listen, gateway.acknowledge)


def _rejections(answer: Answer) -> int:
    return len(answer.rejected) if isinstance(answer, Ack) else 0


class _Gateway:
    """Messages are read while earlier ones are being stored, so that they can be committed as a group."""

    def __init__(self, websocket: WebSocket, runner: Runner) -> None:
        self._websocket, self._runner = websocket, runner
        self._answers: list[Answer] = []
        self._unsent = 0
        self._answered, self._sent = asyncio.Event(), asyncio.Event()

    async def listen(self) -> None:
        receive, inbox = self._websocket.receive, self._runner.inbox
        while (message := await receive())["type"] == "websocket.receive":
            if inbox.full:
                await inbox.room()
            try:
                self._runner.submit(message.get("bytes") or message.get("text") or "", self._reply)
            except SensorfitError:  # the network is closing: what it took is answered first
                await self._sent_down_to(0)
                raise
            self._unsent += 1
            if self._unsent >= MAX_UNSENT_ACKS:
                await self._sent_down_to(MAX_UNSENT_ACKS // 2)

    async def acknowledge(self) -> None:
        send = self._websocket.send
        while True:
            await self._answered.wait()
            self._answered.clear()
            answers, self._answers = self._answers, []
            first, *more = [_encode(each if isinstance(each, Ack) else Refusal.of(each)) for each in answers]
            await send({"type": "websocket.send", "text": first.decode(), "more": more})
            self._unsent -= len(answers) + sum(map(_rejections, answers))
            self._sent.set()

    def _reply(self, answer: Answer) -> None:
        self._answers.append(answer)
        self._unsent += _rejections(answer)
        self._answered.set()

    async def _sent_down_to(self, unsent: int) -> None:
        while self._unsent > unsent:
            self._sent.clear()
            await self._sent.wait()
