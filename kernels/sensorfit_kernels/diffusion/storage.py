"""Carrying what was learnt over to other nodes, features and options, and to another release."""

import numpy as np

from sensorfit_kernels.diffusion.bank import Bank, Learnt
from sensorfit_kernels.diffusion.options import Plan
from sensorfit_kernels.diffusion.preconditioner import paper_coordinates
from sensorfit_kernels.diffusion.stability import DIVERGING
from sensorfit_kernels.estimator import Arrays, Indices
from sensorfit_kernels.regression.arrays import checked
from sensorfit_kernels.regression.kept import Scales


def model(bank: Bank) -> Arrays:
    """Each node's [w, intercept] and then the fleet's, its samples, and its errors with and without cooperation; and
    the network's moments of x.

    Each node's mean of x, and its w without cooperation if that is smoothed, stay as the filters hold them, so that
    they are not in memory twice. `matrices` are T and T⁻¹ of `preconditioner`, and columns past those are padding.
    """
    return {
        "lines": bank.lines(np.append(np.arange(len(bank.nodes)), -1), borrowing=False),
        "centre": bank.filters.centre,
        "smooth": bank.filters.smooth,
        "matrices": np.array([bank.coordinates.matrix, bank.coordinates.inverse]),
        "ages": bank.nodes["age"].copy(),
        "errors": np.column_stack([bank.nodes["mse"], bank.nodes["solo_mse"]]),
        "mean": bank.coordinates.origin,
        "covariance": bank.covariance,
        "freedom": np.array([bank.freedom], np.float64),
    }


def restored(plan: Plan, nodes: int, model: Arrays, working: Arrays | None, seen: int) -> Bank:
    features = len(plan.basis)
    moments = checked(model, "mean", features), checked(model, "covariance", features, features)
    try:
        bank = Bank(plan, nodes, *moments, checked(model, "freedom", 1)[0])
    except np.linalg.LinAlgError:
        raise ValueError("covariance is not positive semi-definite") from None
    if working is not None:
        bank.load(model | working)
        return bank
    learnt, bank.network["seen"] = bank.learnt(), seen
    lines, (matrix, inverse) = (
        checked(model, "lines", nodes + 1, features + 1),
        checked(model, "matrices", 2, features, features),
    )
    centres = checked(model, "centre", nodes, None)[:, :features] @ inverse.T + moments[0]
    learnt.set_lines(np.arange(nodes), lines[:-1], centres, np.abs(checked(model, "ages", nodes)))
    learnt.set_lines(np.array([nodes]), lines[-1:], moments[0], 0)
    learnt.nodes["heard"], smooth = seen, checked(model, "smooth", None, None)
    if smooth.size:
        learnt.smooth[:-1] = smooth[:, :features] @ matrix
    learnt.nodes["mse"][:-1], learnt.nodes["solo_mse"][:-1] = np.abs(checked(model, "errors", nodes, 2).T)
    bank.take(learnt)
    return bank


def rearranged(old: Bank, plan: Plan, rows: Indices, columns: Indices, scales: Scales) -> Bank:
    """New row i continues old row `rows[i]`, or starts from the fleet's line where that is -1. Features go likewise."""
    same = np.array_equal(columns, np.arange(old.features)) and np.array_equal(plan.basis, old.plan.basis)
    same = same and old.auto == plan.settings["auto"][0]
    unchanged = paper_coordinates(np.eye(old.features)) if same else None  # so that not a bit is lost on the way
    origin, covariance, kept = old.coordinates.origin, old.covariance, columns >= 0
    if folds := not (old.auto or same) and old.settings["intercept"]:  # a feature that leaves stands at its centre
        origin = scales.centre[:-1]
    if not old.auto:
        covariance = np.diag(scales.spread[:-1] ** 2 + (scales.centre[:-1] - origin) ** 2)
    new = Bank(
        plan, len(rows), origin[columns] * kept, covariance[columns][:, columns] * kept * kept[:, None], old.freedom
    )
    unvaried, new.filters.network[:], new.transient = new.network["unvaried"], old.filters.network, old.transient
    new.network["unvaried"], new.network["moved"], new.network["whitened"] = unvaried, 0, 0
    for part, learnt in old.hand_over(rows, unchanged):
        nodes, *lines = learnt.about(origin) if folds else learnt
        if old.literal:
            nodes["heard"], nodes["power"], nodes["reviewed"] = old.network["seen"], old.network["power"], nodes["age"]
        if new.auto and not old.auto:  # a filter whose step was too large has no slopes worth a small one
            nodes["age"] = np.where(nodes["blow_ups"] >= DIVERGING, np.minimum(nodes["age"], 1), nodes["age"])
        nodes["blow_ups"][:-1] *= nodes["step"][:-1] == new.nodes["step"][part]
        new.take(Learnt(nodes, *(each[:, columns] * kept for each in lines)), unchanged, part)
    return new
