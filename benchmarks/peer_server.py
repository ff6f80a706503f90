"""The peer of the service benchmarks: a padasip filter a node behind FastAPI, storing nothing.

It runs on the same uvicorn settings as sensorfit. The path names the filter and the count of features. For `ica` it
gathers each node's channels, and runs FastICA on them once, when an empty message comes.
"""

import json
import socket
import warnings

import numpy as np
import padasip
import uvicorn
from fastapi import FastAPI, Request, Response, WebSocket
from sklearn.decomposition import FastICA

app = FastAPI()
networks: dict[str, dict] = {}
subscribers: dict[str, list[WebSocket]] = {}


def separate(gathered: dict, samples: list[dict]) -> None:
    for sample in samples:
        gathered.setdefault(sample["node"], []).append(sample["x"])
    while gathered and not samples:
        FastICA(random_state=0).fit(np.array(gathered.popitem()[1]))


def adapt(filters: dict, method: str, features: int, samples: list[dict]) -> None:
    for sample in samples:
        if (node := filters.get(sample["node"])) is None:
            kind, mu = (padasip.filters.FilterLMS, 1e-3) if method == "lms" else (padasip.filters.FilterRLS, 0.999)
            node = filters[sample["node"]] = kind(features, mu=mu, w="zeros")
        x = np.array(list(sample["x"].values()) if isinstance(sample["x"], dict) else sample["x"])
        if "d" in sample:
            node.adapt(sample["d"], x)
        else:
            node.predict(x)


def learn(name: str, method: str, features: int, text: str | bytes) -> str:
    message, nodes = json.loads(text), networks.setdefault(name, {})
    samples = message.get("samples", [message])
    separate(nodes, samples) if method == "ica" else adapt(nodes, method, features, samples)
    return json.dumps({"seq": message.get("seq"), "accepted": len(samples)})


@app.websocket("/{method}/{features}/{name}")
async def stream(websocket: WebSocket, method: str, features: int, name: str) -> None:
    await websocket.accept()
    async for text in websocket.iter_text():
        await websocket.send_text(learn(name, method, features, text))
        if name in subscribers:
            estimates = json.dumps({node: {"w": each.w.tolist()} for node, each in networks[name].items()})
            for subscriber in subscribers[name]:
                await subscriber.send_text(estimates)


@app.websocket("/estimates/{name}")
async def subscribe(websocket: WebSocket, name: str) -> None:
    await websocket.accept()
    subscribers.setdefault(name, []).append(websocket)
    await websocket.send_text("{}")
    await websocket.receive()


@app.post("/{method}/{features}/{name}")
async def post(request: Request, method: str, features: int, name: str) -> Response:
    return Response(learn(name, method, features, await request.body()), media_type="application/json")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    print(listener.getsockname()[1], flush=True)
    settings = {"ws": "websockets-sansio", "ws_per_message_deflate": False, "access_log": False, "log_level": "error"}
    uvicorn.Server(uvicorn.Config(app, **settings)).run([listener])
