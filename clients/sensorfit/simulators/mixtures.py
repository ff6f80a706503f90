"""Seeded sources, mixed differently at every node: whole recordings with a known answer, and a live stream."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from sensorfit_kernels.estimator import Floats

Source = Callable[[Generator, int, int, float], Floats]
"""Draws one source as (rounds, nodes) with unit variance. The last argument is its place among the others, 0 to 1."""


def _gaussian(rng: Generator, rounds: int, nodes: int, place: float) -> Floats:
    loadings = rng.standard_normal((nodes, nodes))
    root = np.linalg.cholesky(loadings @ loadings.T + nodes / 2 * np.eye(nodes))
    return np.asarray(rng.standard_normal((rounds, nodes)) @ (root.T / np.linalg.norm(root, axis=1)))


def _laplace(rng: Generator, rounds: int, nodes: int, place: float) -> Floats:
    return _gaussian(rng, rounds, nodes, place) * np.sqrt(rng.exponential(size=(rounds, 1)))


def _uncorrelated(rng: Generator, rounds: int, nodes: int, place: float) -> Floats:
    return rng.standard_normal((rounds, nodes)) * np.sqrt(rng.exponential(size=(rounds, 1)))


def _sine(rng: Generator, rounds: int, nodes: int, place: float) -> Floats:
    cycles = (0.01 + 0.4 * place) * np.arange(rounds)[:, None] + rng.random(nodes)
    return np.asarray(np.sqrt(2) * np.sin(2 * np.pi * cycles))


def _uniform(rng: Generator, rounds: int, nodes: int, place: float) -> Floats:
    own = rng.uniform(-(3**0.5), 3**0.5, (rounds, nodes))
    return own if nodes == 1 else np.sqrt(0.5) * (own + _uniform(rng, rounds, 1, place))


def _shared(rng: Generator, rounds: int, nodes: int, place: float) -> Floats:
    return rng.laplace(scale=0.5**0.5, size=(rounds, 1)).repeat(nodes, axis=1)


def _hybrid(rng: Generator, rounds: int, nodes: int, place: float) -> Floats:
    own = 0.3 + 0.6 * place
    return np.asarray(np.sqrt(1 - own**2) * _shared(rng, rounds, nodes, place) + rng.normal(0, own, (rounds, nodes)))


def _bursty(rng: Generator, rounds: int, nodes: int, place: float) -> Floats:
    gain = rng.lognormal(-0.49, 0.7, rounds // 500 + 1)[np.arange(rounds) // 500]
    return _laplace(rng, rounds, nodes, place) * gain[:, None]


def _autoregressive(rng: Generator, rounds: int, nodes: int, place: float) -> Floats:
    response = np.sqrt(1 - 0.9**2) * 0.9 ** np.arange(200)
    return np.stack([np.convolve(noise, response)[:rounds] for noise in _laplace(rng, rounds, nodes, place).T], axis=1)


KINDS: dict[str, tuple[Source, ...]] = {
    "gaussian": (_gaussian,),  # correlated across nodes; one node alone cannot separate them
    "laplace": (_laplace,),  # correlated across nodes, and loud at the same instants
    "uncorrelated": (_uncorrelated,),  # only loud at the same instants
    "sine": (_sine,),  # one frequency, in another phase at each node
    "uniform": (_uniform,),  # half common, half the node's own
    "shared": (_shared,),  # every node hears the very same Laplace source
    "hybrid": (_hybrid,),  # a shared Laplace source under each node's own Gaussian noise
    "bursty": (_bursty,),  # laplace, whose loudness changes every 500 samples
    "mixed": (_laplace, _sine, _gaussian, _uniform),
    "autoregressive": (_autoregressive,),  # laplace, smoothed until it is nearly Gaussian
}
"""For each kind of recording, the sources that it takes in turn."""


def random_mixing(rng: Generator, nodes: int, channels: int) -> Floats:
    """A matrix for each node, (nodes, channels, channels), in a random orientation and with condition number 10."""
    left, _, right = np.linalg.svd(rng.standard_normal((nodes, channels, channels)))
    return np.asarray(left * rng.permutation(np.geomspace(1, 0.1, channels)) @ right)


def mix(mixing: Floats, sources: Floats) -> Floats:
    """Channels (rounds, nodes, channels) from each node's mixing and sources (rounds, nodes, sources)."""
    return np.ascontiguousarray((sources.swapaxes(0, 1) @ mixing.swapaxes(1, 2)).swapaxes(0, 1))


@dataclass(frozen=True)
class Recording:
    x: Floats
    """(rounds, nodes, channels)"""
    d: Floats
    """(rounds, references)"""
    sources: Floats
    """(rounds, nodes, channels)"""
    mixing: Floats
    """(nodes, channels, channels), as it is at the end"""


def recording(
    kind: str,
    nodes: int,
    channels: int,
    rounds: int,
    seed: int = 0,
    *,
    references: int = 0,
    similarity: float = 0.6,
    leak: float = 0.0,
    change_at: int | None = None,
) -> Recording:
    """As many sources as channels, of one of the `KINDS`.

    Reference m is source m, averaged over the nodes, plus `leak` times the next source, under enough noise to bring
    its correlation with that sum down to `similarity`. At round `change_at`, every node gets a new mixing.
    """
    rng = np.random.default_rng(seed)
    draws = KINDS[kind] * channels
    if kind == "mixed" and nodes == 1:  # one node can separate one Gaussian source at most
        draws = tuple(_laplace if draw is _gaussian and n > 2 else draw for n, draw in enumerate(draws))
    places = (np.arange(channels) + rng.uniform(0.2, 0.8, channels)) / channels
    sources = np.stack([draw(rng, rounds, nodes, place) for draw, place in zip(draws, places, strict=False)], axis=2)
    sources *= np.sign(np.einsum("tkn,tn->kn", sources, sources[:, 0]))

    common = sources.mean(axis=1)
    common /= common.std(axis=0)
    d = (common + leak * np.roll(common, -1, axis=1))[:, :references] / np.hypot(1, leak)
    d = similarity * d + np.sqrt(1 - similarity**2) * rng.standard_normal(d.shape)

    mixing = random_mixing(rng, nodes, channels)
    x = mix(mixing, sources)
    if change_at is not None:
        mixing = random_mixing(rng, nodes, channels)
        x[change_at:] = mix(mixing, sources[change_at:])
    return Recording(x, d, sources, mixing)


class Waveforms:
    """An endless stream of four sources that the eye can tell apart, with a noisy reference for the heartbeat."""

    SOURCES = ("heartbeat", "sine", "sawtooth", "square")

    def __init__(self, nodes: int, sample_rate: float = 250.0, seed: int = 0) -> None:
        self._rng = np.random.default_rng(seed)
        self._nodes = nodes
        self.sample_rate = sample_rate
        self.tick = 0
        """The index of the next round."""
        self.switch()

    def switch(self) -> None:
        """Give every node a new `mixing`, (nodes, 4, 4), as if the sensors had been moved."""
        self.mixing = random_mixing(self._rng, self._nodes, len(self.SOURCES))

    def take(self, rounds: int) -> tuple[Floats, Floats]:
        """The next rounds: the reference `d` as (rounds, 1), and `x` as (rounds, nodes, 4)."""
        seconds = (self.tick + np.arange(rounds)) / self.sample_rate
        self.tick += rounds
        beat = (1.17 * seconds % 1 - 0.5) / 0.025
        waves = [
            5.49 * (1 - beat**2) * np.exp(-(beat**2) / 2),
            np.sqrt(2) * np.sin(2 * np.pi * 4.31 * seconds),
            np.sqrt(12) * (1.93 * seconds % 1 - 0.5),
            np.where(3.07 * seconds % 1 < 0.5, 1.0, -1.0),
        ]
        sources = np.stack(waves, axis=1)[:, None] + self._rng.normal(0, 0.05, (rounds, self._nodes, len(waves)))
        return waves[0][:, None] + self._rng.normal(0, 0.7, (rounds, 1)), mix(self.mixing, sources)
