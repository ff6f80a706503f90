"""From each version of the `iva` model to the next."""

from typing import Any

import numpy as np

from sensorfit_kernels.estimator import Arrays
from sensorfit_kernels.iva.attendance import LONG_GAP


def _from_format_1(old: Arrays, estimator: Any) -> Arrays:
    """Format 1 held the whole working state. The demixing, its evidence and the blocks of a start carry over."""
    try:
        new = {name: array.copy() for name, array in estimator._model().items()}
        new |= _separation(old, estimator._options) | _blocks(old, new["basis.excluded"].shape)
        _fill_filters(old, new, estimator._options)
        rounds, samples, clock, _, _, next_refit, restarts = old["counters"][:7].tolist()
        referenced = old["multipliers"].shape[1]
        new["multipliers"][:, :referenced], new["matched"][:, :referenced] = (
            old["multipliers"],
            old["targets.significant"],
        )
        new["blocks.excluded"][:] = new["basis.excluded"]
        new["counters"] = np.array([rounds, samples, clock, restarts, next_refit > 0], np.int64)
        new["nodes.settled"] = (old["sums.count"] > 0) & (next_refit == 0)
        new["nodes.restarted"][:] = next_refit > 0 and restarts > 0
    except (KeyError, IndexError) as error:
        raise ValueError(f"the state is not one of this network: {error}") from error
    return new | {f"streams.attendance.{name[5:]}": old[name] for name in old if name.startswith("seen.")}


def _separation(old: Arrays, options: Any) -> Arrays:
    flat = np.abs(old["basis.whitening"]).max(axis=1) > 1e135  # how format 1 watched a constant channel
    whitening, variance = old["basis.whitening"] * ~flat[:, None], old["signals.level"][..., 2]
    return {name: old[name] for name in ("basis.mean", "basis.colouring", "basis.rank")} | {
        "basis.whitening": whitening,
        "basis.excluded": flat & (np.arange(options.channels) < options.widths[:, None]),
        "demixing": old["w"] @ old["basis.whitening"][:, : options.sources],
        "count": old["sums.count"],
        "leaks": old["jitter"],
        "spikes": old["watch.spikes"].astype(np.int64),
        "streams.samples": old["tally"][:, 0].astype(np.int64),
        "signals.mean": old["signals.level"][..., 1],
        "signals.count": old["signals.power"][..., 2],
        "signals.power": old["signals.power"][..., 0] * variance,
        "signals.cross": old["signals.cross"][:, :, 0] * np.sqrt(variance)[..., None],
    }


def _blocks(old: Arrays, shape: tuple[int, ...]) -> Arrays:
    held = old["counters"][3] * (old["counters"][5] > 0)
    x, d, usable, trusted = (old[f"blocks.{name}"][:, :held].swapaxes(0, 1) for name in ("x", "d", "usable", "trusted"))
    return {
        "blocks.x": np.concatenate([x.swapaxes(2, 3), np.nan_to_num(d)], axis=2),
        "blocks.usable": usable,
        "blocks.sent": ~np.isnan(d),
        "blocks.excluded": np.zeros((held, *shape), np.bool_),
        "blocks.ignored": ~trusted,
    }


def _fill_filters(old: Arrays, new: Arrays, options: Any) -> None:
    """Format 1 kept whether each had started, xₜ₋₁ and, for the high-pass, Δxₜ₋₁, yₜ₋₁ and yₜ₋₂."""
    passed = np.concatenate([old["filters.output_high_pass"], old["filters.d_high_pass"]], axis=1)
    emphasised = np.concatenate([old["filters.x_emphasis"], old["filters.d_emphasis"]], axis=1)
    chain, memory, first = options.chain(np.zeros(2, np.bool_)), new["streams.filters.memory"], emphasised
    if len(chain.sections) > bool(options.pre_emphasis):
        (b, _, _, a1, a2), first = chain.sections[0], passed
        memory[:, 0, 0] = -b * passed[..., 2] - a1 * passed[..., 3] - a2 * passed[..., 4]
        memory[:, 0, 1] = -a2 * passed[..., 3]
        if options.pre_emphasis:
            memory[:, 1, 0] = chain.sections[1, 1] * emphasised[..., 1]
    new["streams.filters.joined"][:], new["streams.filters.last"][:] = LONG_GAP * first[..., 0], first[..., 1]


UPGRADES = (_from_format_1,)
