"""`sensorfit serve`."""

from pathlib import Path
from typing import Annotated

import typer

from sensorfit_service.settings import Nats, Settings

DEFAULTS = Settings()


def _port(given: str | int) -> int:
    if str(given).startswith("tcp://"):  # Kubernetes sets SENSORFIT_PORT so, for a service of that name
        return DEFAULTS.port
    if not (str(given).isdecimal() and int(given) < 2**16):
        raise typer.BadParameter(f"{given!r} is not a port from 0 to 65535")
    return int(given)


Host = Annotated[str, typer.Option(envvar="SENSORFIT_HOST", help="The address to listen on.")]
Port = Annotated[
    int, typer.Option(envvar="SENSORFIT_PORT", parser=_port, metavar="INTEGER", help="The port; 0 takes a free one.")
]
Data = Annotated[Path, typer.Option(envvar="SENSORFIT_DATA", file_okay=False, help="The folder of the store.")]
Memory = Annotated[int, typer.Option(envvar="SENSORFIT_MEMORY_MIB", min=1, help="The most that all estimators take.")]
Disk = Annotated[int, typer.Option(envvar="SENSORFIT_DISK_MIB", min=0, help="The most that all records take.")]
TlsCert = Annotated[Path | None, typer.Option(envvar="SENSORFIT_TLS_CERT", help="Serve HTTPS with this PEM chain.")]
TlsKey = Annotated[Path | None, typer.Option(envvar="SENSORFIT_TLS_KEY", help="Its key, if in a file of its own.")]
NatsUrls = Annotated[
    str | None, typer.Option(envvar="SENSORFIT_NATS", metavar="URL,...", help="The NATS servers of a cluster.")
]
NatsCreds = Annotated[Path | None, typer.Option(envvar="SENSORFIT_NATS_CREDS", help="A NATS credentials file.")]
NatsCa = Annotated[Path | None, typer.Option(envvar="SENSORFIT_NATS_CA", help="The authority of NATS's certificates.")]
NatsCert = Annotated[Path | None, typer.Option(envvar="SENSORFIT_NATS_CERT", help="A client certificate for NATS.")]
NatsKey = Annotated[Path | None, typer.Option(envvar="SENSORFIT_NATS_KEY", help="Its key, if in a file of its own.")]


def serve(
    host: Host = DEFAULTS.host,
    port: Port = DEFAULTS.port,
    data: Data = DEFAULTS.data,
    memory_mib: Memory = DEFAULTS.memory_mib,
    disk_mib: Disk = DEFAULTS.disk_mib,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    nats: NatsUrls = None,
    nats_creds: NatsCreds = None,
    nats_ca: NatsCa = None,
    nats_cert: NatsCert = None,
    nats_key: NatsKey = None,
) -> None:
    """Run the server. On any address but loopback it needs a token: see `token`, or set SENSORFIT_ADMIN_TOKEN."""
    from sensorfit_service.server import run

    settings = Settings(
        host=host,
        port=port,
        data=data,
        memory_mib=memory_mib,
        disk_mib=disk_mib,
        tls_cert=tls_cert,
        tls_key=tls_key,
        nats=Nats(nats, nats_creds, nats_ca, nats_cert, nats_key) if nats else None,
    )
    run(settings)
