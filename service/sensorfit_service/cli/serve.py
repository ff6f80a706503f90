"""`sensorfit serve`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from sensorfit_service.cli.groups import with_group
from sensorfit_service.settings import Nats, Settings

DEFAULTS = Settings()


def _port(given: str | int) -> int:
    if str(given).startswith("tcp://"):  # Kubernetes sets SENSORFIT_PORT so, for a service of that name
        return DEFAULTS.port
    if not (str(given).isdecimal() and int(given) < 2**16):
        raise typer.BadParameter(f"{given!r} is not a port from 0 to 65535")
    return int(given)


File = Path | None
Host = Annotated[str, typer.Option(envvar="SENSORFIT_HOST", help="The address to listen on.")]
Port = Annotated[
    int, typer.Option(envvar="SENSORFIT_PORT", parser=_port, metavar="INTEGER", help="The port; 0 takes a free one.")
]
Memory = Annotated[int, typer.Option(envvar="SENSORFIT_MEMORY_MIB", min=1, help="The most that all estimators take.")]
Disk = Annotated[int, typer.Option(envvar="SENSORFIT_DISK_MIB", min=0, help="The most that all records take.")]
TlsCert = Annotated[File, typer.Option(envvar="SENSORFIT_TLS_CERT", help="Serve HTTPS with this PEM chain.")]
TlsKey = Annotated[File, typer.Option(envvar="SENSORFIT_TLS_KEY", help="Its key, if in a file of its own.")]


@dataclass(frozen=True)
class Place:
    """Where a server keeps its networks and tokens."""

    data: Annotated[Path, typer.Option(envvar="SENSORFIT_DATA", file_okay=False, help="The folder of the store.")] = (
        DEFAULTS.data
    )
    nats: Annotated[
        str | None, typer.Option(envvar="SENSORFIT_NATS", metavar="URL,...", help="The NATS servers of a cluster.")
    ] = None
    nats_creds: Annotated[File, typer.Option(envvar="SENSORFIT_NATS_CREDS", help="A NATS credentials file.")] = None
    nats_ca: Annotated[File, typer.Option(envvar="SENSORFIT_NATS_CA", help="The authority of its certificates.")] = None
    nats_cert: Annotated[File, typer.Option(envvar="SENSORFIT_NATS_CERT", help="A client certificate for NATS.")] = None
    nats_key: Annotated[File, typer.Option(envvar="SENSORFIT_NATS_KEY", help="Its key, if in another file.")] = None

    @property
    def cluster(self) -> Nats | None:
        return Nats(self.nats, self.nats_creds, self.nats_ca, self.nats_cert, self.nats_key) if self.nats else None


@with_group(Place)
def serve(
    place: Place,
    host: Host = DEFAULTS.host,
    port: Port = DEFAULTS.port,
    memory_mib: Memory = DEFAULTS.memory_mib,
    disk_mib: Disk = DEFAULTS.disk_mib,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
) -> None:
    """Run the server. On any address but loopback it needs a token: see `token`, or set SENSORFIT_ADMIN_TOKEN."""
    from sensorfit_service.server import run

    settings = Settings(
        host=host,
        port=port,
        data=place.data,
        memory_mib=memory_mib,
        disk_mib=disk_mib,
        tls_cert=tls_cert,
        tls_key=tls_key,
        nats=place.cluster,
    )
    run(settings)
