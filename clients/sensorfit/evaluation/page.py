"""An evaluation as one HTML file, with no script and nothing to fetch."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from importlib.resources import files
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np

from sensorfit.evaluation import tables
from sensorfit.evaluation.charts import Axis, Chart, medians_by_bin
from sensorfit.evaluation.scores import HeldOut, means
from sensorfit.evaluation.tables import Table, number
from sensorfit.tables.account import counted
from sensorfit.tables.results import curve_formula
from sensorfit_kernels.estimator import Floats, Indices

_MOST_CHARTED = 60
_MOST_FEATURES = 24
_TAIL = 0.002
_SERIES_WIDTH, _SERIES_HEIGHT = 650, 170


class Study(NamedTuple):
    result: Mapping[str, Any]
    """What `--json` prints."""
    held: HeldOut
    estimates: Mapping[str, Any]
    features: Sequence[str]
    target: str
    dates: bool
    """Whether ticks are dates."""
    method: Sequence[str]
    accounts: Sequence[str]


def render(study: Study) -> str:
    result, title = study.result, escape(f"Calibration of {study.target}, on held-out data")
    parts = [f"<h1>{title}</h1>", *map(_paragraph, study.method), *_fleet(study)]
    if verdict := result.get("target"):
        parts += ["<h2>Against the EPA's target</h2>", _paragraph(" ".join(tables.target_sentences(verdict)))]
        parts.append(_table(tables.target_table(verdict, result["nodes"]), words=2))
        parts.append(
            _paragraph("The figures are those of the calibrated means. This is a comparison, not a certificate.")
        )
    parts += [*_errors(study), *_nodes(study), *_coefficients(study), "<h2>The files</h2><ul>"]
    parts += [*(f"<li>{escape(line)}</li>" for line in study.accounts), "</ul>"]
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
        f"<title>{title}</title>\n<style>\n{style}</style>\n" + "\n".join(parts) + "\n</html>\n"
    )


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _table(rows: Table, words: int = 0) -> str:
    """A name, then numbers, and in the last columns so many words."""
    styles = [""] * (len(rows[0]) - words) + [' class="words"'] * words
    lines = (
        "".join(f"<{tag}{style}>{escape(cell)}</{tag}>" for cell, style in zip(row, styles, strict=True))
        for row, tag in zip(rows, chain(["th"], repeat("td")), strict=False)
    )
    return '<div class="table"><table>' + "".join(f"\n<tr>{line}</tr>" for line in lines) + "</table></div>"


def _fleet(study: Study) -> Iterator[str]:
    held, fleet = study.held, study.result["fleet"]
    yield "<h2>The fleet</h2>"
    yield _table(tables.fleet_table(study.result))
    qualities = ", ".join(f"{count:,} {word}" for word, count in fleet["quality"].items() if count)
    yield _paragraph(
        f"The reference ran from {number(held.reference.min())} to {number(held.reference.max())}, with a mean of "
        f"{number(held.reference.mean())}. Errors are in its units, which a raw signal may not share. "
        "NRMSE is the RMSE over that mean. Slope, intercept and R² regress the sensor on the reference. "
        "About 95% of references should lie within two std of the value. "
        f"A withheld value is not scored, and all others are, whatever their quality: {qualities}."
    )
    if held.raw is not None:
        yield _scatter(study, held.reference, held.raw, "raw", 400).figure("Raw, with the line of equality")
    yield _scatter(study, held.reference, held.value, "calibrated", 400).figure(f"Calibrated by {study.result['kind']}")


def _scatter(study: Study, reference: Floats, values: Floats, style: str, side: int) -> Chart:
    level = Axis.over(f"reference ({study.target})", reference)
    own = Axis.over(f"raw ({study.result['raw']})" if style == "raw" else style, values, tail=_TAIL)
    if style != "raw" or _comparable(level, own):
        own = own._replace(low=min(own.low, level.low), high=max(own.high, level.high))
    return Chart(level, own, side, side).dots(reference, values, style).guide(1)


def _comparable(reference: Axis, other: Axis) -> bool:
    """Whether both show on one scale. A raw signal may be in other units."""
    whole = max(reference.high, other.high) - min(reference.low, other.low)
    return 4 * min(reference.high - reference.low, other.high - other.low) > whole


def _errors(study: Study) -> Iterator[str]:
    held = study.held
    error = held.value - held.reference
    columns = zip((study.target, *study.features[:_MOST_FEATURES]), (held.reference, *held.x.T), strict=False)
    against = [(Axis.over(name, x, tail=_TAIL * (x is not held.reference)), x) for name, x in columns]
    scale = Axis.over("calibrated − reference", np.zeros(1), error, tail=_TAIL)
    yield "<h2>What the error depends on</h2>"
    yield _paragraph(
        "The error against the reference, each feature and time, with its median in black. A slope or a bend "
        "against a feature is something that the model has not learnt. "
        "Noise alone gives a downward slope against the reference."
    )
    for axis, x in [*against, (_time_axis(study), held.tick.astype(float))]:
        chart = Chart(axis, scale, 400, 190).dots(x, error, "calibrated").guide(0)
        yield chart.line(*medians_by_bin(axis, x, error), "reference").figure("")


def _time_axis(study: Study) -> Axis:
    label = "time" if study.dates else "elapsed ms, or row"
    return Axis.over(label, study.held.tick[[0, -1]].astype(float), dates=study.dates)


def _nodes(study: Study) -> Iterator[str]:
    held, summaries = study.held, study.result["nodes"]
    yield "<h2>Each node</h2>"
    yield _table(tables.node_table(study.result, summaries))
    worst = set(sorted(summaries, key=lambda name: -(summaries[name]["calibrated"]["rmse"] or np.inf))[:_MOST_CHARTED])
    yield _paragraph(
        "“Learnt” counts a node's complete early rows with a reference. One with none is calibrated from the fleet."
        + (f" The {_MOST_CHARTED} nodes with the largest error are drawn." if len(summaries) > _MOST_CHARTED else "")
    )
    for i, name in enumerate(held.nodes):
        if name in worst:
            rows = np.flatnonzero(held.node == i)
            flagged = [f"{count:,} {word}" for word, count in summaries[name]["quality"].items() if count]
            scatter = _scatter(study, held.reference[rows], held.value[rows], "calibrated", _SERIES_HEIGHT)
            figures = scatter.figure(", ".join(flagged)) + _series(study, rows)
            yield f"<section><h3>{escape(name)}</h3>{figures}</section>"


def _series(study: Study, rows: Indices) -> str:
    held, time = study.held, _time_axis(study)
    tick = held.tick[rows].astype(float)
    columns, group = np.unique(np.rint((tick - time.low) / (time.high - time.low) * _SERIES_WIDTH), return_inverse=True)
    sides = {"raw": held.raw, "reference": held.reference, "calibrated": held.value}
    lines = {style: means(group, len(columns), each[rows]) for style, each in sides.items() if each is not None}
    scale = Axis.over(study.target, lines["reference"], lines["calibrated"])
    if "raw" in lines and _comparable(scale, raw := Axis.over("", lines["raw"], tail=0.02)):
        scale = scale._replace(low=min(scale.low, raw.low), high=max(scale.high, raw.high))
    else:
        lines.pop("raw", None)
    breaks = (
        np.flatnonzero(np.diff(columns) > 3 * np.median(np.diff(columns))) + 1 if len(columns) > 1 else np.zeros(0, int)
    )
    chart = Chart(time, scale, _SERIES_WIDTH, _SERIES_HEIGHT)
    for style, values in lines.items():
        chart.line(means(group, len(columns), tick), values, style, breaks.tolist())
    caption = "Reference in black, calibrated in blue" + (", raw in orange" if "raw" in lines else "")
    return chart.figure(caption + ("; rows that share a pixel are averaged" if len(columns) < len(rows) else ""))


def _coefficients(study: Study) -> Iterator[str]:
    estimates, features = study.estimates, study.features
    yield "<h2>The coefficients</h2>"
    yield _paragraph("Each node's best straight line over the usual range, as it stood when learning ended.")
    rows = [["node", *features, "intercept", "status"]]
    for name, node in estimates["nodes"].items():
        terms = ("-" if value is None else f"{value:.5g}" for value in (*node["w"], node["intercept"]))
        rows.append([name, *terms, ": ".join(filter(None, [node["status"], node.get("detail")]))])
    yield _table(rows, words=1)
    if span := estimates.get("range"):
        ranges = (f"{name} from {number(low)} to {number(high)}" for name, (low, high) in span["features"].items())
        yield _paragraph(f"They hold for {', '.join(ranges)}. Values beyond that are marked as extrapolated.")
    if curve := estimates.get("curve"):
        yield _paragraph(
            f"The scored values also follow the fleet's curve, of {counted(len(curve['terms']), 'term')}. "
            "In it x holds the features, in the table's order, and v is the node's own line from the table below."
        )
        own = [[name, *(f"{value:.6g}" for value in node["line"])] for name, node in estimates["nodes"].items()]
        formula = f"<p><code>{escape(curve_formula(curve, features))}</code></p>"
        yield f"<details><summary>The curve</summary>{formula}{_table([rows[0][:-1], *own])}</details>"
