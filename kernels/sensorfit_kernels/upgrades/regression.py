"""What the upgrades of both regression kinds share."""

import numpy as np

from sensorfit_kernels.estimator import Arrays, Floats


def common_model(
    learnt: Floats, samples: Floats, skipped: Floats, noise: Floats, mse: Floats, centre: Floats, spread: Floats
) -> Arrays:
    """The shared part of a model of version 2, from what version 1 knew. `centre` and `spread` end with the label's.

    Version 1 had no curve, and did not keep the range of its samples: four spreads stand in for that.
    """
    known, none = noise[noise > 0], np.zeros(len(samples))
    nodes = {"samples": samples, "skipped": skipped, "noise": noise, "mse": np.nan_to_num(mse)}
    nodes |= dict.fromkeys(("sweep", "holdout", "audits", "changed", "offset", "seeded"), none)
    fleet = {"rounds": learnt[0], "seen": learnt[1], "noise": np.median(known) if len(known) else 0, "inflation": 1}
    fleet |= dict.fromkeys(("sweep", "growth", "drift", "carry"), 0)
    return {
        **{f"node.{name}": np.array(values, np.float64) for name, values in nodes.items()},
        **{f"fleet.{name}": np.array([value], np.float64) for name, value in fleet.items()},
        "fleet.scales": np.array([centre, spread]),
        "fleet.covered": np.array([centre - 4 * spread, centre + 4 * spread]),
        "fleet.curve": np.zeros((6, 40)),
        "fleet.kept": np.zeros((0, 8 + len(centre))),
    }
