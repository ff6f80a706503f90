"""The FastAPI application."""

import threading
from functools import partial
from importlib.metadata import version

from fastapi import Depends, FastAPI

from sensorfit_service.api import (
    archives,
    csv,
    docs,
    estimates,
    health,
    metrics,
    networks,
    outputs,
    samples,
    signals,
    theory,
)
from sensorfit_service.api.errors import handle_errors
from sensorfit_service.api.requests import known_parameters
from sensorfit_service.api.schemas import document
from sensorfit_service.dashboard import routes as dashboard
from sensorfit_service.runtime.networks import Networks

ROUTERS = [
    samples.router,
    estimates.router,
    outputs.router,
    signals.router,
    csv.router,
    networks.router,
    archives.router,
    theory.router,
    health.router,
    metrics.router,
    docs.router,
    dashboard.router,
]


def create_app(running: Networks, ready: threading.Event) -> FastAPI:
    app = FastAPI(
        title="sensorfit",
        version=version("sensorfit"),
        description="Streaming estimation for sensor networks.",
        redoc_url=None,
        docs_url=None,
        dependencies=[Depends(known_parameters)],
    )
    app.state.networks, app.state.ready = running, ready
    app.state.analyst = theory.Analyst()
    for router in ROUTERS:
        app.include_router(router)
    handle_errors(app)
    app.openapi = partial(document, app)  # type: ignore[method-assign]
    return app
