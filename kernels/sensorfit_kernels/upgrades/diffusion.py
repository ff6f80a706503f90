"""From each version of the `diffusion` model to the next."""

from typing import Any

import numpy as np

from sensorfit_kernels.estimator import Arrays
from sensorfit_kernels.regression.arrays import checked
from sensorfit_kernels.upgrades.regression import common_model

# The places of fields in the records of version 1, which were stored as 64-bit words.
_NODE_WORDS = 32
_AGE, _LEVEL, _SAMPLES, _COUNT, _NOISE, _POWER, _LABEL_MEAN, _LABEL_SPREAD = 4, 6, 8, 9, 10, 11, 12, 13
_SKIPPED, _ISOLATED = 26, 27
_NETWORK_WORDS, _MSE = 23, 16  # then those of the solo filters, and the fleet's level


def _from_words(old: Arrays, estimator: Any) -> Arrays:
    """Node k predicted level + (w + common)ᵀ(x − centre). Only "auto" had centres and a covariance."""
    count, features = estimator.nodes, estimator.features
    for name, size in ("nodes", count * _NODE_WORDS), ("network", _NETWORK_WORDS):
        if name not in old or old[name].shape != (size,) or old[name].dtype != np.int64:
            raise ValueError(f"{name} must hold {size} words")
    words = np.ascontiguousarray(old["nodes"]).reshape(count, _NODE_WORDS)
    nodes, width, auto = words.view(np.float64), -(-features // 8) * 8, "inverse_gain" in old
    learnt_from, w = words[:, _SAMPLES] - words[:, _SKIPPED], checked(old, "w", count, width)[:, :features]
    common, fleet, mean = checked(old, "vectors", 3, width)[:, :features]
    centres = checked(old, "centre", count, width)[:, :features] if auto else np.zeros_like(w)
    covariance = checked(old, "inverse_gain", None, width)[:features, :features] if auto else np.zeros((features,) * 2)
    known = (learnt_from > 0) & (nodes[:, _COUNT] > 0)
    sound = known & (words[:, _ISOLATED] == 0)
    noise, labels = nodes[:, _NOISE] * known, nodes[sound][:, [_LABEL_MEAN, _LABEL_SPREAD]]
    label = [labels[:, 0].mean(), np.sqrt(labels[:, 1].mean() + labels[:, 0].var())] if len(labels) else [0, 0]
    spread = np.zeros(features)
    if sound.any():  # a numeric step knew only the size of all of x
        spread += np.sqrt(
            np.abs(covariance.diagonal() + centres[sound].var(axis=0) if auto else nodes[sound, _POWER].mean())
        )
    scales = np.append(mean, label[0]), np.append(spread, label[1])
    counts = checked(old, "learnt", 2), words[:, _SAMPLES], words[:, _SKIPPED]
    # The network's running errors become those of each node, so that their means stay as they were.
    mse, solo_mse, level = np.nan_to_num(np.ascontiguousarray(old["network"]).view(np.float64)[_MSE : _MSE + 3])
    intercepts = np.append(nodes[:, _LEVEL] - (w * centres).sum(axis=1), level - fleet @ mean)
    return common_model(*counts, noise, mse * known, *scales) | {
        "errors": np.outer(known, [mse, solo_mse]),
        "lines": np.column_stack([np.vstack([w, fleet]) + common, intercepts]),
        "centre": centres - mean,
        "smooth": checked(old, "smooth", None, width),
        "matrices": np.array([np.eye(features)] * 2),
        "ages": np.maximum(nodes[:, _AGE], 1) * (learnt_from > 0) if auto else learnt_from,
        "mean": mean,
        "covariance": covariance,
        "freedom": np.array([learnt_from.sum()]),
    }


UPGRADES = (_from_words,)
