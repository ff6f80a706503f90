"""The peer of the service benchmarks: a padasip filter a node behind FastAPI, storing nothing.

It runs on the same uvicorn settings as sensorfit. The path names the filter and the count of features.
"""

import json
import socket

import numpy as np
import padasip
import uvicorn
from fastapi import FastAPI, Request, Response, WebSocket

app = FastAPI()
networks: dict[str, dict] = {}


def learn(name: str, method: str, features: int, text: str | bytes) -> str:
    filters = networks.setdefault(name, {})
    message = json.loads(text)
    samples = message.get("samples", [message])
    for sample in samples:
        if (node := filters.get(sample["node"])) is None:
            kind, mu = (padasip.filters.FilterLMS, 1e-3) if method == "lms" else (padasip.filters.FilterRLS, 0.999)
            node = filters[sample["node"]] = kind(features, mu=mu, w="zeros")
        x = np.array(list(sample["x"].values()) if isinstance(sample["x"], dict) else sample["x"])
        if "d" in sample:
            node.adapt(sample["d"], x)
        else:
            node.predict(x)
    return json.dumps({"seq": message.get("seq"), "accepted": len(samples)})


@app.websocket("/{method}/{features}/{name}")
async def stream(websocket: WebSocket, method: str, features: int, name: str) -> None:
    await websocket.accept()
    async for text in websocket.iter_text():
        await websocket.send_text(learn(name, method, features, text))


@app.post("/{method}/{features}/{name}")
async def post(request: Request, method: str, features: int, name: str) -> Response:
    return Response(learn(name, method, features, await request.body()), media_type="application/json")


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    print(listener.getsockname()[1], flush=True)
    settings = {"ws": "websockets-sansio", "ws_per_message_deflate": False, "access_log": False, "log_level": "error"}
    uvicorn.Server(uvicorn.Config(app, **settings)).run([listener])
