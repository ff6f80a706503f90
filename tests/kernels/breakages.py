"""Ways to break node 2 of a stream of air readings, in place."""

import numpy as np


def stick_label(d, x):
    d[:, 2] = 500


def stick_temperature(d, x):
    x[:, 2, 2] = -1000.99


def garble(d, x):
    d[:, 2] = np.random.default_rng(2).normal(0, 1e4, len(d))
