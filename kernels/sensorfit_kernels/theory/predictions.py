"""The questions that the theory answers."""

from functools import cache, cached_property
from typing import get_args

import numpy as np
import scipy
from numpy.typing import ArrayLike

from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.theory.coordinates import Coordinates
from sensorfit_kernels.theory.recursion import Recursion
from sensorfit_kernels.theory.setting import Form, NotCovered, Setting
from sensorfit_kernels.theory.stability import edge_of_stability
from sensorfit_kernels.theory.steady_state import doubled_powers, settled_mean, settled_msd

_SETTLED = 1e-5
"""A curve is flat once all its rounds, at the present pace, would change it by less than this share."""


class Theory:
    """The performance of Algorithm 1 of Chen, Richard, Hero and Sayed (2014), with a fixed step and combination.

    MSD is the mean over nodes of E‖w − w*‖², without the intercept, and is not in decibels.

    >>> theory = Theory(Setting(combination=np.eye(1), basis=np.eye(4), input_covariance=1.0, noise_variance=0.2))
    >>> round(theory.steady_state(0.05), 4), round(theory.max_step_size, 3)
    (0.0235, 0.333)
    """

    def __init__(self, setting: Setting, form: Form = "exact") -> None:
        if form not in get_args(Form):
            raise ValueError(f"form is {form!r}; give one of {', '.join(get_args(Form))}")
        self.setting, self.form = setting, form
        self._coordinates = Coordinates(setting)

    @property
    def round_cost(self) -> int:
        """The work in one round of `curve`, in units that take about ten nanoseconds."""
        return int(6000 + self._coordinates.entries * (1 + self.setting.nodes / 250))

    @cached_property
    def max_step_size(self) -> float:
        """The step above which the mean square of the error grows without bound."""
        power = np.einsum("gkii->k", self._coordinates.input_moment).max()
        return edge_of_stability(self._recursion, 2 / power)

    def steady_state(self, step_size: float) -> float:
        """The MSD in the long run, which is infinite for a step that is unstable."""
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                return settled_msd(self._recursion(_checked(step_size)))
        except NotCovered:
            if step_size > self.max_step_size:
                return np.inf
            raise

    def bias(self, step_size: float) -> Floats:
        """E[w − w*] in the long run, as (nodes, features). It is zero where the shared part is truly shared."""
        recursion = self._recursion(_checked(step_size))
        if doubled_powers(recursion.transition) is None:
            raise NotCovered(f"at a step size of {step_size:g} the mean of the error diverges, so there is no bias")
        return self._coordinates.in_features(settled_mean(recursion))

    def curve(self, step_size: float, rounds: int) -> Floats:
        """The MSD after each round, starting from w = 0. It is infinite from where an unstable one overflows."""
        curve = np.full(rounds, np.inf)
        with np.errstate(over="ignore", invalid="ignore"):
            recursion = self._recursion(_checked(step_size))
            mean = -self._coordinates.weights.reshape(recursion.pull.shape)
            covariance, blocks = np.zeros(recursion.shape), recursion.mean_blocks(mean)
            for index in range(rounds):
                covariance = recursion.advance(covariance, recursion.noise + recursion.feedback(blocks))
                mean = recursion.transition @ mean + recursion.pull
                before, blocks = blocks, recursion.blocks(covariance) + recursion.mean_blocks(mean)
                curve[index] = recursion.msd(blocks)
                if not curve[index] < np.inf:
                    curve[index] = np.inf
                    break
                if index % 16 == 15 and recursion.msd(np.abs(blocks - before)) * rounds < _SETTLED * curve[index]:
                    curve[index:] = curve[index]
                    break
        return curve

    def step_size_for(self, msd: float) -> float:
        """The largest step, and so the quickest to learn, whose steady state is no worse than `msd`."""
        if not 0 < msd < np.inf:
            raise ValueError(f"the wanted MSD is {msd}; give a positive number")

        @cache
        def excess(log_step: float) -> float:
            return float(np.log(np.clip(self.steady_state(np.exp(log_step)) / msd, 1e-300, 1e300)))

        highest = above = below = np.log(0.99 * self.max_step_size)
        while excess(below) > 0:
            above, below = below, below - np.clip(excess(below), 0.3, 1.5)
            if excess(below) > max(0, excess(above) - 1e-3):  # a smaller step has stopped helping: the bias remains
                best = scipy.optimize.minimize_scalar(excess, bounds=(below, highest), options={"xatol": 0.02})
                if best.fun > 0:
                    raise NotCovered(
                        f"no step size reaches that MSD: the least is {decibels(msd * np.exp(best.fun)):.1f} dB, "
                        "because the nodes differ in the part that they share"
                    )
                above, below = highest, best.x
        return float(np.exp(below if below == above else scipy.optimize.brentq(excess, below, above, xtol=1e-4)))

    def _recursion(self, step_size: float) -> Recursion:
        return Recursion(self.setting, self._coordinates, step_size, self.form)


def decibels(msd: ArrayLike) -> Floats:
    """10 log₁₀ of an MSD, which stops at −300."""
    return 10 * np.log10(np.maximum(msd, 1e-30))


def _checked(step_size: float) -> float:
    if not 0 < step_size < np.inf:
        raise ValueError(f"step_size is {step_size}; give a positive number")
    return step_size
