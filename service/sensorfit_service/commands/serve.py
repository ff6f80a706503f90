"""`sensorfit serve`."""

from pathlib import Path
from typing import Annotated

import typer

from sensorfit_service.settings import Settings

Host = Annotated[str, typer.Option(envvar="SENSORFIT_HOST", help="The address to listen on.")]
Port = Annotated[int, typer.Option(envvar="SENSORFIT_PORT", min=0, max=65535, help="The port; 0 takes a free one.")]
Data = Annotated[Path, typer.Option(envvar="SENSORFIT_DATA", file_okay=False, help="The folder of the store.")]
Memory = Annotated[int, typer.Option(envvar="SENSORFIT_MEMORY_MIB", min=1, help="The most that all estimators take.")]
TlsCert = Annotated[Path | None, typer.Option(envvar="SENSORFIT_TLS_CERT", help="Serve HTTPS with this PEM chain.")]
TlsKey = Annotated[Path | None, typer.Option(envvar="SENSORFIT_TLS_KEY", help="Its key, if in a file of its own.")]

DEFAULTS = Settings()


def serve(
    host: Host = DEFAULTS.host,
    port: Port = DEFAULTS.port,
    data: Data = DEFAULTS.data,
    memory_mib: Memory = DEFAULTS.memory_mib,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
) -> None:
    """Run the server. On any address but loopback it needs a token: see `token`, or set SENSORFIT_ADMIN_TOKEN."""
    from sensorfit_service.server import run

    settings = Settings(
        host=host,
        port=port,
        data=data,
        memory_mib=memory_mib,
        tls_cert=tls_cert,
        tls_key=tls_key,
    )
    run(settings)
