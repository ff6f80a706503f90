"""An evaluation's figures as rows of text, for the terminal and the report. A table's first row is its header."""

from collections.abc import Iterable, Mapping
from typing import Any

from sensorfit.evaluation.targets import COMPLETE, MOST_CV

Table = list[list[str]]

_FIGURES = {
    "rmse": "RMSE",
    "mae": "MAE",
    "bias": "bias",
    "nrmse": "NRMSE",
    "r2": "R²",
    "slope": "slope",
    "intercept": "intercept",
}


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if 999.5 <= abs(value) < 1e9 else f"{value:#.3g}".rstrip(".")


def share(value: float | None) -> str:
    return "-" if value is None else "<0.1%" if 0 < value < 0.0005 else f"{value:,.1%}"


def _figures(figures: Mapping[str, Any] | None) -> list[str]:
    return [(share if name == "nrmse" else number)((figures or {}).get(name)) for name in _FIGURES]


def _honesty(summary: Mapping[str, Any]) -> list[str]:
    return [share(summary["coverage"]), share(summary["withheld"])]


def fleet_table(result: Mapping[str, Any]) -> Table:
    """The raw values, then each kind."""
    rows = [["", "rows", *_FIGURES.values(), "in ±2 std", "withheld"]]
    if raw := result["fleet"]["raw"]:
        rows.append([f"raw ({result['raw']})", f"{raw['rows']:,}", *_figures(raw), "-", "-"])
    for kind, each in result.get("kinds", {result["kind"]: result}).items():
        ours = each["fleet"]["calibrated"]
        rows.append([f"calibrated ({kind})", f"{ours['rows']:,}", *_figures(ours), *_honesty(each["fleet"])])
    return rows


def node_table(result: Mapping[str, Any], names: Iterable[str]) -> Table:
    rows = [["node", "learnt", "scored", "raw RMSE", *_FIGURES.values(), "in ±2 std", "withheld"]]
    for name in names:
        each = result["nodes"][name]
        counts, raw = (f"{each['learnt']:,}", f"{each['calibrated']['rows']:,}"), (each["raw"] or {}).get("rmse")
        rows.append([name, *counts, number(raw), *_figures(each["calibrated"]), *_honesty(each)])
    return rows


def target_table(verdict: Mapping[str, Any], names: Iterable[str]) -> Table:
    def outcome(figures: Mapping[str, Any] | None) -> str:
        if not figures or figures["met"] is None:
            return "too few" if figures else "-"
        return "meets" if figures["met"] else f"misses {', '.join(_FIGURES[name] for name in figures['missed'])}"

    rows = [["node", f"{verdict['limits']['period']}s", *_FIGURES.values(), "calibrated", "raw"]]
    for name in names:
        ours, raw = (verdict["nodes"][name].get(side) for side in ("calibrated", "raw"))
        rows.append([name, f"{ours['rows']:,}", *_figures(ours), outcome(ours), outcome(raw)])
    return rows


def target_sentences(verdict: Mapping[str, Any]) -> list[str]:
    limits, unit = verdict["limits"], verdict["limits"]["unit"]
    error = f"RMSE ≤ {limits['rmse']} {unit}" + (f" or NRMSE ≤ {limits['nrmse']:.0%}" if limits["nrmse"] else "")
    lines = [
        f"The US EPA's target for {limits['pollutant']} in {unit}, on the means of each {limits['period']} that is "
        f"{COMPLETE:.0%} complete: slope 1 ± {limits['slope']}, intercept ± {limits['intercept']}, "
        f"R² ≥ {limits['r2']}, {error}."
    ]
    for side, precision in verdict["precision"].items():
        outcomes = [each[side]["met"] for each in verdict["nodes"].values()]
        line = f"{side.capitalize()}: {outcomes.count(True)} of {len(outcomes)} nodes meet it"
        line += f" ({outcomes.count(None)} with too few {limits['period']}s to tell)." if None in outcomes else "."
        if precision:
            line += f" Between sensors the SD is {number(precision['sd'])} and the CV {share(precision['cv'])}, which "
            line += f"{'meets' if precision['met'] else 'misses'} SD ≤ {limits['sd']} or CV ≤ {MOST_CV:.0%}."
        lines.append(line)
    if not any(verdict["precision"].values()):
        lines.append("Agreement between sensors is not judged: that takes two or more, all beside one reference.")
    return lines
