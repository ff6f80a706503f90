"""The batch separators that `iva` is compared with. Each takes x (rounds, nodes, channels) and gives a demixing."""

import signal
import time
import warnings
from collections.abc import Callable

import numpy as np
from independent_vector_analysis import iva_g, iva_l_sos
from picard import picard
from scipy.optimize import linear_sum_assignment
from sklearn.decomposition import FastICA
from threadpoolctl import threadpool_limits

from sensorfit_kernels.estimator import Floats

Peer = Callable[[Floats], Floats]


def _jointly(separate: Callable[..., tuple[Floats, ...]]) -> Peer:
    def peer(x: Floats) -> Floats:
        np.random.seed(0)  # they draw their first guess from the global generator
        return separate(np.ascontiguousarray(x.transpose(2, 0, 1)))[0].transpose(2, 0, 1)

    return peer


def _picard(x: Floats) -> Floats:
    fits = [picard(x[:, node].T, random_state=0) for node in range(x.shape[1])]
    return np.array([rotation @ whitening for whitening, rotation, _ in fits])


def _fastica(x: Floats) -> Floats:
    return np.array([FastICA(random_state=0).fit(x[:, node]).components_ for node in range(x.shape[1])])


JOINT: dict[str, Peer] = {"iva_g": _jointly(iva_g), "iva_l_sos": _jointly(iva_l_sos)}
PEERS: dict[str, Peer] = {**JOINT, "Picard": _picard, "FastICA": _fastica}


def in_true_order(demixing: Floats, mixing: Floats) -> Floats:
    """Picard and FastICA see one node at a time, so the truth lines their rows up for them, free of charge."""
    gains = np.abs(demixing @ mixing)
    return np.array([rows[linear_sum_assignment(-gain.T)[1]] for rows, gain in zip(demixing, gains, strict=True)])


def run_peer(name: str, x: Floats, mixing: Floats, limit_seconds: float) -> tuple[Floats, float] | None:
    """A peer's demixing and CPU seconds, or None if it does not apply, breaks down or runs past the limit."""
    if name in JOINT and x.shape[1] == 1:
        return None

    def give_up(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGPROF, give_up)
    try:
        with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
            signal.setitimer(signal.ITIMER_PROF, limit_seconds)
            start = time.process_time()
            demixing = PEERS[name](x)
            seconds = time.process_time() - start
    except (TimeoutError, np.linalg.LinAlgError):
        return None
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    if not np.isfinite(demixing).all():
        return None
    return demixing if name in JOINT else in_true_order(demixing, mixing), seconds
