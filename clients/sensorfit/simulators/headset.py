"""Eight electrodes on a head that blinks, with no electrode at the eye."""

from typing import Any

import numpy as np

from sensorfit_kernels.estimator import Floats

_PLACES = {
    "Fp1": (-0.3, 0.95),
    "Fp2": (0.3, 0.95),
    "F3": (-0.45, 0.5),
    "F4": (0.45, 0.5),
    "C3": (-0.55, 0.0),
    "C4": (0.55, 0.0),
    "O1": (-0.3, -0.95),
    "O2": (0.3, -0.95),
}
_RHYTHMS = [((0.0, -0.9), 10.0), ((-0.6, 0.0), 12.0), ((0.6, 0.0), 21.0), ((-0.5, -0.7), 9.0), ((0.0, 0.4), 6.0)]
"""Where on the head each is, and its frequency in Hz."""
_EYES = (0.0, 1.3)
_BLINK_MICROVOLTS, _BLINK_SECONDS, _BLINK_EVERY_SECONDS = 260.0, 0.07, 2.3


class HeadsetScene:
    """Rhythms that wax and wane, and blinks, each weaker with the distance from where it arises."""

    rate = 250.0
    drifts = False

    def __init__(self, seed: int = 0) -> None:
        self._random = np.random.default_rng(seed)
        self._tick = 0
        origins = np.array([_EYES, *(place for place, _ in _RHYTHMS)])
        distances = np.linalg.norm(np.array(list(_PLACES.values()))[:, None] - origins, axis=2)
        self._mixing = np.exp(-distances / 0.6)
        self._sidebands = self._random.normal([[hertz] for _, hertz in _RHYTHMS], 0.8, (len(_RHYTHMS), 12))
        self._phases = self._random.random(self._sidebands.shape)
        self.spec: dict[str, Any] = {"kind": "iva", "nodes": ["cap"], "channels": list(_PLACES)}
        self.spec |= {"sample_rate": self.rate, "high_pass": 1, "blinks": True}

    def take(self, rounds: int) -> tuple[Floats, Floats]:
        seconds = (self._tick + np.arange(rounds)) / self.rate
        self._tick += rounds
        number, since = np.divmod(seconds, _BLINK_EVERY_SECONDS)
        peak = _BLINK_EVERY_SECONDS * (0.5 + 0.3 * np.sin(2.4 * number))  # so that they are not evenly spaced
        blinks = _BLINK_MICROVOLTS * np.exp(-(((since - peak) / _BLINK_SECONDS) ** 2) / 2)
        waves = np.sin(2 * np.pi * (seconds[:, None, None] * self._sidebands + self._phases)).sum(axis=2)
        swells = np.exp(0.7 * np.sin(seconds[:, None] * self._sidebands[:, 0] / 7))
        x = np.column_stack([blinks, 4 * swells * waves]) @ self._mixing.T
        return np.empty((rounds, 1, 0)), self._random.normal(x, 1.5)[:, None]

    def truth(self) -> dict[str, dict[str, Any]]:
        return {}

    def change(self) -> None:
        """The head holds still."""

    def live_links(self) -> None:
        return None
