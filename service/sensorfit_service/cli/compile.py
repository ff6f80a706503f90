"""`sensorfit compile`."""


def compile_() -> None:
    """Compile all kernels now, on every core, instead of on first use."""
    from sensorfit.protocol.specs import KINDS
    from sensorfit_service.runtime.warming import warm_all

    warm_all(at_once=len(KINDS))
