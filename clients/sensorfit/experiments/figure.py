"""An experiment as a figure, laid out like Figure 1 of the paper."""

from itertools import cycle
from pathlib import Path
from string import ascii_lowercase

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.typing import LineStyleType

from sensorfit.experiments.experiment import Prediction, Result
from sensorfit.experiments.layout import laid_out
from sensorfit.experiments.scenario import Scenario
from sensorfit.simulators.fleet import Fleet
from sensorfit_kernels.estimator import Floats
from sensorfit_kernels.theory import decibels

# Okabe and Ito's colours, which stay distinct with colour blindness.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#999999", "#F0E442"]
_COLOURS += ["#882255", "#332288"]  # and two of Tol's
_INK = "#222222"
_DASHES: tuple[LineStyleType, ...] = (
    "-",
    (0, (4, 2)),
    (0, (1, 1.2)),
    (0, (6, 1.5, 1, 1.5)),
    (0, (9, 3)),
    (0, (3, 1, 1, 1, 1, 1)),
)
_MAX_LABELLED_NODES = 40


def draw(scenario: Scenario, results: list[Result], path: Path) -> None:
    """The graph and the variances; each case against the theory; each case with every combination."""
    cases = {case.name: [result for result in results if result.case == case.name] for case in scenario.cases}
    leading = {name: case[: len(scenario.step_sizes)] for name, case in cases.items()}
    compared = cases if len({result.combination for result in results}) > 1 else {}
    # Without a prediction, a panel of the first combination alone would only repeat part of the comparison.
    alone = {
        name: case
        for name, case in leading.items()
        if not compared or any(isinstance(result.theory, Prediction) for result in case)
    }
    panels = 2 + len(alone) + len(compared)
    rows = (panels + 1) // 2
    with rc_context(
        {
            "text.parse_math": False,  # names are the user's text
            "font.size": 9,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.titlelocation": "left",
            "axes.titlesize": 10,
            "legend.frameon": False,
        }
    ):
        figure = Figure(figsize=(10, 0.5 + 3.1 * rows), layout="constrained")
        figure.suptitle(f"{scenario.title} ({scenario.runs:,} runs)", fontsize=12, fontweight="bold")
        grid = [figure.add_subplot(rows, 2, index + 1) for index in range(panels)]
        fleet = scenario.fleet(scenario.cases[0])
        titles = [_graph(grid[0], fleet), _variances(grid[1], fleet)]
        titles += [_against_theory(axes, case) for axes, case in zip(grid[2:], alone.values(), strict=False)]
        titles += [_comparison(axes, case) for axes, case in zip(grid[len(titles) :], compared.values(), strict=True)]
        limits = np.array([axes.get_ylim() for axes in grid[2:]])
        # An unstable curve would flatten all the others.
        ceiling = float(decibels(max(np.nanmax(each.simulated[:3], initial=1e-30) for each in results))) + 20
        for index, (axes, title) in enumerate(zip(grid, titles, strict=True)):
            axes.set_title(f"({ascii_lowercase[index % 26] * (1 + index // 26)}) {title}")
        for axes in grid[2:]:
            axes.set(xlabel="round", ylabel="MSD (dB)", xlim=(0, scenario.rounds))
            axes.set_ylim(limits.min(), min(limits.max(), ceiling))
            axes.grid(color="#E8E8E8", linewidth=0.6)
        figure.savefig(path, dpi=110)


def _graph(axes: Axes, fleet: Fleet) -> str:
    labelled = fleet.nodes <= _MAX_LABELLED_NODES
    positions = laid_out(fleet.nodes, fleet.links) if fleet.positions is None else fleet.positions
    axes.add_collection(LineCollection(list(positions[fleet.links]), colors="#AAAAAA", linewidths=1, zorder=1))
    axes.scatter(
        positions[:, 0], positions[:, 1], s=300 if labelled else 4000 / fleet.nodes, color=_COLOURS[0], zorder=2
    )
    for node, (x, y) in enumerate(positions if labelled else []):
        axes.text(x, y, str(node), color="white", ha="center", va="center_baseline", fontweight="bold")
    axes.margins(0.1)
    axes.set_axis_off()
    return "Network"


def _variances(axes: Axes, fleet: Fleet) -> str:
    marker = "o" if fleet.nodes <= _MAX_LABELLED_NODES else ""
    axes.plot(fleet.input_covariance[:, 0, 0], marker=marker, color=_COLOURS[0], linewidth=1, label="input")
    axes.plot(fleet.noise_variance, marker=marker and "s", color=_COLOURS[1], linewidth=1, label="noise")
    axes.set(xlabel="node", ylabel="variance", ylim=(0, 1.15 * axes.get_ylim()[1]))
    axes.xaxis.set_major_locator(MaxNLocator(12, integer=True))
    axes.legend(loc="upper right", ncols=2)
    return "Input and noise variances"


def _against_theory(axes: Axes, results: list[Result]) -> str:
    key = {}
    for result, colour in zip(results, _COLOURS, strict=False):
        name = f"μ = {result.step_size}" + (", diverged" if result.diverged_in else "")
        key[name] = _curve(axes, result.simulated, color=colour, linewidth=2.4, alpha=0.75)
    for theory in (result.theory for result in results if isinstance(result.theory, Prediction)):
        key["theory"] = _curve(axes, theory.curve, color=_INK, linewidth=0.8)
        if np.isfinite(theory.steady_state):
            level = float(decibels(theory.steady_state))
            key["steady state"] = axes.axhline(level, color=_INK, linewidth=0.7, linestyle=_DASHES[2])
    axes.legend(key.values(), key, loc="upper right", ncols=2)
    return f"{results[0].case}: simulation{' and theory' if 'theory' in key else ''}"


def _comparison(axes: Axes, results: list[Result]) -> str:
    steps = list(dict.fromkeys(result.step_size for result in results))
    rules = list(dict.fromkeys(result.combination for result in results))
    colours = dict(zip(steps if len(steps) > 1 else rules, cycle(_COLOURS)))
    dashes = dict(zip(rules, cycle(_DASHES)))
    for result in results:
        colour = colours.get(result.step_size) or colours[result.combination]
        _curve(axes, result.simulated, color=colour, linestyle=dashes[result.combination], linewidth=1.3)
    key = {f"μ = {step}": Line2D([], [], color=colours[step]) for step in steps if step in colours}
    for rule in rules:
        name = "no cooperation" if rule == "none" else rule
        key[name] = Line2D([], [], color=colours.get(rule, _INK), linestyle=dashes[rule], linewidth=1.3)
    if any(result.diverged_in for result in results):
        key["a curve that ends has diverged"] = Line2D([], [], linestyle="")
    axes.legend(key.values(), key, loc="upper right", ncols=2 if len(steps) > 1 else 1)
    subject = "with and without cooperation" if "none" in rules else "by combination"
    return f"{results[0].case}: {subject}" if len(steps) > 1 else f"{results[0].case}, μ = {steps[0]}"


def _curve(axes: Axes, msd: Floats, **style: object) -> Line2D:
    (line,) = axes.plot(np.arange(1, len(msd) + 1), decibels(msd))
    line.set(**style)
    return line
