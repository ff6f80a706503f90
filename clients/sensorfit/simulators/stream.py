"""The samples that a simulated fleet sends, under conditions that range from ideal to rough."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sensorfit.simulators.fleet import Fleet, projector
from sensorfit_kernels.estimator import Floats, Indices


@dataclass(frozen=True)
class Conditions:
    """How a fleet departs from the paper's ideal. The default is the ideal."""

    loss: float = 0.0
    """The chance that a sample is lost on its way."""
    link_loss: float = 0.0
    """The chance that a link between two nodes is down, each time that links are drawn."""
    absence: float = 0.0
    """The share of the time for which a node is away."""
    absence_rounds: float = 100.0
    """The mean length of an absence."""
    colour: float = 0.0
    """The correlation between a node's inputs in one round and the next."""
    drift: float = 0.0
    """The deviation of the true weights' random step in each round. What is shared moves as one."""

    def __post_init__(self) -> None:
        for name in ("loss", "link_loss", "absence", "colour"):
            if not 0 <= getattr(self, name) < 1:
                raise ValueError(f"{name} is {getattr(self, name)}; give a number from 0 up to, but not including, 1")
        if not 0 <= self.drift <= 1e6:
            raise ValueError(f"drift is {self.drift}; give a number from 0 to a million")
        if not self.absence_rounds >= 1:
            raise ValueError(f"absence_rounds is {self.absence_rounds}; give at least 1")


IDEAL = Conditions()


class Samples(NamedTuple):
    d: Floats  # (rounds, nodes), NaN where a node sends nothing
    x: Floats  # (rounds, nodes, features)
    weights: Floats  # (rounds, nodes, features): the truth in each round


class FleetStream:
    """An endless stream that depends on its seed alone, and not on how many rounds are taken at a time.

    With `copies`, that many independent runs of the fleet stand side by side: run c has the nodes from c × nodes on.

    >>> d, x, weights = FleetStream(paper_fleet(), seed=1).take(1000)
    """

    def __init__(
        self, fleet: Fleet, conditions: Conditions = IDEAL, *, seed: int | tuple[int, ...] = 0, copies: int = 1
    ) -> None:
        self.fleet, self.conditions = fleet, conditions
        self._copies = copies
        # A generator for each purpose keeps one condition from shifting the draws of another.
        generators = np.random.default_rng(seed).spawn(6)
        self._inputs, self._noise, self._losses, self._absences, self._moves, self._outages = generators
        self._root = np.linalg.cholesky(fleet.input_covariance)
        self._shared = projector(fleet.basis)
        self.weights: Floats = np.tile(fleet.weights, (copies, 1))
        """The truth after the last round taken."""
        self._last_input = self._inputs.standard_normal(self.weights.shape)
        self._away = self._absences.random(len(self.weights)) < conditions.absence

    def take(self, rounds: int) -> Samples:
        x, weights = self._next_inputs(rounds), self._next_weights(rounds)
        noise = self._noise.standard_normal((rounds, self._copies, self.fleet.nodes))
        rest = self.fleet.intercepts + noise * np.sqrt(self.fleet.noise_variance)
        d = np.einsum("rkf,rkf->rk", x, weights) + rest.reshape(x.shape[:2])
        if self.conditions.loss:
            d[self._losses.random(d.shape) < self.conditions.loss] = np.nan
        if self.conditions.absence:
            d[self._next_absences(rounds)] = np.nan
        return Samples(d, x, weights)

    def jump(self, size: float) -> None:
        """Change the truth at once, by a step like those of `drift` whose root mean square is `size`."""
        move = self._next_moves(1)[0]
        self.weights = self.weights + move * (size / np.sqrt(np.mean(move**2)))

    def live_links(self) -> Indices:
        """Draw afresh which links are up, over all copies."""
        links = side_by_side(self.fleet, self._copies)
        return links[self._outages.random(len(links)) >= self.conditions.link_loss]

    def _next_inputs(self, rounds: int) -> Floats:
        white = self._inputs.standard_normal((rounds, *self.weights.shape))
        if colour := self.conditions.colour:
            for row in white:
                row[:] = self._last_input = colour * self._last_input + np.sqrt(1 - colour**2) * row
        by_node = white.reshape(-1, *self.fleet.weights.shape).swapaxes(0, 1)
        x = np.empty_like(white)
        np.matmul(by_node, self._root.swapaxes(1, 2), out=x.reshape(-1, *self.fleet.weights.shape).swapaxes(0, 1))
        x += self.fleet.input_mean
        return x

    def _next_weights(self, rounds: int) -> Floats:
        if not self.conditions.drift:
            return np.broadcast_to(self.weights, (rounds, *self.weights.shape))
        path = np.concatenate([self.weights[None], self.conditions.drift * self._next_moves(rounds)]).cumsum(axis=0)
        self.weights = path[-1].copy()
        return path[1:]

    def _next_moves(self, rounds: int) -> Floats:
        """Steps of unit variance in every direction: the same for a run's nodes within span(Θ), their own outside."""
        steps = self._moves.standard_normal((rounds, self._copies, *self.fleet.weights.shape))
        steps += (steps[:, :, :1] - steps) @ self._shared
        return steps.reshape(rounds, *self.weights.shape)

    def _next_absences(self, rounds: int) -> np.ndarray:
        """A two-state Markov chain for each node. Each round it forgets its state with some chance, and draws anew."""
        absence = self.conditions.absence
        forgets = min(1.0, 1 / (self.conditions.absence_rounds * (1 - absence)))
        away = np.empty((rounds, len(self._away)), dtype=bool)
        for row, chance in zip(away, self._absences.random(away.shape), strict=True):
            row[:] = self._away = np.where(chance < forgets, chance < forgets * absence, self._away)
        return away


def side_by_side(fleet: Fleet, copies: int) -> Indices:
    """The links of several copies of a fleet, none of which hears another."""
    return (fleet.links + fleet.nodes * np.arange(copies)[:, None, None]).reshape(-1, 2)
