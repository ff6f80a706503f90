"""`sensorfit compile`."""

import typer


def compile_() -> None:
    """Compile all kernels now, on every core, instead of on first use."""
    from concurrent.futures import ProcessPoolExecutor

    from sensorfit.protocol.specs import KINDS
    from sensorfit_service.warming import warm

    with ProcessPoolExecutor(len(KINDS)) as pool:
        for kind, _ in zip(KINDS, pool.map(warm, KINDS.values()), strict=True):
            typer.echo(f"{kind} is compiled")
