"""The work of `sensorfit evaluate`. The model is taught the early rows alone, and given the later ones without `d`."""

from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sensorfit.evaluation import tables
from sensorfit.evaluation.scores import HeldOut, scores
from sensorfit.evaluation.targets import judge
from sensorfit.protocol.errors import BadRequest
from sensorfit.protocol.samples import listed
from sensorfit.protocol.specs import KINDS
from sensorfit.protocol.specs.defaults import default_kind
from sensorfit.protocol.times import is_date, parse_time, time_zone, written_times
from sensorfit.tables import outputs
from sensorfit.tables.account import Progress, counted
from sensorfit.tables.columns import candidates
from sensorfit.tables.recording import Recording
from sensorfit.tables.reference import duration
from sensorfit.tables.results import estimate_rows
from sensorfit.tables.spool import Rows
from sensorfit_kernels.estimator import Indices
from sensorfit_service.cli.file_inputs import given_fields
from sensorfit_service.cli.file_options import FileOptions
from sensorfit_service.cli.offline import Model, read_while_warming
from sensorfit_service.cli.report import MOST_NODES, aligned, more_nodes, print_accounts, print_data, progress_bar, show


class Plan(NamedTuple):
    train_share: float
    split: str | None
    raw: str | None
    compare: bool
    target: str | None
    report: Path | None


def evaluate_files(options: FileOptions, plan: Plan) -> None:
    given, features = given_fields(options), list(options.x or ())
    kind = given.get("kind") or default_kind(given, len(features))
    if kind == "iva":
        raise BadRequest("evaluate scores a calibration against its reference, so it takes pooled or diffusion")
    if not 0 < plan.train_share < 1:
        raise BadRequest("--train-share lies between 0 and 1, as in 0.7")
    if (plan.split or plan.target) and not options.time:
        raise BadRequest("--split and --target need the time column: name it with --time")
    outputs.check_paths([plan.report], [*options.files, options.reference, options.spec])
    raw_name = None if plan.raw == "none" or not features else plan.raw or features[0]
    columns = features + ([raw_name] if raw_name and not candidates(raw_name, features) else [])
    raw = (
        (features.index(raw_name) if raw_name in features else candidates(raw_name, columns)[-1]) if raw_name else None
    )
    with ExitStack() as resources:
        recording = read_while_warming(replace(options, x=columns), kind, resources).with_features(len(features))
        split, early_nodes, learnt = _split(recording, plan, options)
        runs = {}
        for each in dict.fromkeys([kind, "pooled", "diffusion"] if plan.compare else [kind]):
            fields = given if each == kind else {name: given[name] for name in given.keys() & KINDS[each].model_fields}
            with progress_bar() as progress:
                progress("Starting (a first run also compiles)", 0, 1)
                model = Model.new({"nodes": early_nodes} | fields | {"kind": each}, recording)
                runs[each] = _run(model, recording, split, raw, progress, keep_estimates=bool(plan.report))
        first = recording.spool.span()[0]
    held, estimates = runs[kind]
    summaries = {each: scores(rows) for each, (rows, _) in runs.items()}
    for summary in summaries.values():
        summary["fleet"]["learnt"] = sum(learnt.values())
        for name, node in summary["nodes"].items():
            node["learnt"] = learnt[name]
    dates = recording.timed and is_date(split)
    times = _written([first, split, int(held.tick[-1])], recording, dates)
    result: dict[str, Any] = {"kind": kind, "raw": raw_name, "split": times[1], **summaries[kind]}
    result["unscored"] = [name for name in recording.nodes if name not in result["nodes"]]
    result |= {"kinds": summaries} if plan.compare else {}
    if plan.target:
        zone = time_zone(options.timezone or "UTC")
        offset = datetime.fromtimestamp(split / 1000, zone).utcoffset()
        result["target"] = judge(held, plan.target, round(1000 * offset.total_seconds()) if offset else 0)
    method = _method(result, recording, times)
    if plan.report:
        from sensorfit.evaluation.page import Study, render

        made = f"Made by sensorfit {version('sensorfit')} on {datetime.now(UTC):%Y-%m-%d}."
        settings = [f"Settings: {', '.join(f'{name} = {value}' for name, value in given.items())}."] if given else []
        accounts = ["; ".join(map(str.strip, account.lines())) for account in recording.accounts]
        names = next(iter(recording.x.values()))
        study = Study(
            result, held, estimates, names, (options.d or [""])[0], dates, [method, *settings, made], accounts
        )
        with outputs.created(plan.report) as file:
            file.write(render(study).encode(errors="backslashreplace"))
    _print(result, method, options)


def _labelled(recording: Recording, rows: Rows) -> Indices:
    """The rows that have a reference."""
    if recording.references:
        return np.flatnonzero(recording.references.find(rows["node"], rows["tick"]) >= 0)
    return np.flatnonzero(~np.isnan(rows["d"][:, 0]))


def _split(recording: Recording, plan: Plan, options: FileOptions) -> tuple[int, list[str], dict[str, int]]:
    """The first tick that is held out, the nodes that appear before it, and how many references teach each node."""
    nodes, ticks, completes, firsts = [], [], [], np.full(len(recording.nodes), np.iinfo(np.int64).max)
    for rows in recording.windows():
        np.minimum.at(firsts, rows["node"], rows["tick"])
        labelled = _labelled(recording, rows)
        nodes.append(rows["node"][labelled])
        ticks.append(rows["tick"][labelled])
        gaps = np.isnan(recording.features(rows))
        completes.append(~gaps[labelled].any(axis=1) if gaps.any() else np.ones(len(labelled), bool))
    node, tick, complete = np.concatenate(nodes), np.concatenate(ticks), np.concatenate(completes)
    if intervals := recording.references:  # no interval is split, and each counts once for a node
        keys, group = np.unique(intervals.find(node, tick) * len(firsts) + node, return_inverse=True)
        interval, node = np.divmod(keys, len(firsts))
        order = np.argsort(intervals.starts[interval], kind="stable")
        node, tick, complete = node[order], intervals.starts[interval[order]], np.bincount(group, complete)[order] > 0
    if not len(tick):
        raise BadRequest("no usable row has a value for --d, so there is nothing to learn from")
    try:
        zone = time_zone(options.timezone) if options.timezone else None
        split = parse_time(plan.split, zone)[0] if plan.split else int(tick[int(plan.train_share * len(tick))])
    except ValueError as error:
        raise BadRequest(f"--split: {error}") from None
    if not 0 < (early := int(tick.searchsorted(split))) < len(tick):
        side = "after" if early else "before"
        raise BadRequest(f"no row with a reference lies {side} the split; move it with --train-share or --split")
    taught = np.bincount(node[:early][complete[:early]], minlength=len(firsts))
    learnt = dict(zip(recording.nodes, taught.tolist(), strict=True))
    return (
        int(tick[early]) if plan.split and intervals else split,
        [recording.nodes[i] for i in np.flatnonzero(firsts < split)],
        learnt,
    )


def _run(
    model: Model, recording: Recording, split: int, raw: int | None, progress: Progress, keep_estimates: bool
) -> tuple[HeldOut, dict[str, Any]]:
    account = model.learn(model.in_order(replace(recording, stop=split)), progress)
    print_accounts([account] if account.skipped else [])
    later = model.meet(replace(recording, start=split))
    estimates = model.estimates() if keep_estimates else {}
    pieces: list[list[Any]] = []
    for rows, answers in outputs.answered(later, model.answers(later), progress, "Scoring"):
        labelled = _labelled(later, rows)
        pieces.append(
            [column.take(labelled, axis=0) for column in (rows, answers["value"], answers["std"], answers["quality"])]
        )
    rows, value, std, quality = map(np.concatenate, zip(*pieces, strict=True))
    node, tick, x = rows["node"].copy(), rows["tick"].copy(), rows["x"]
    intervals = recording.references
    interval = intervals.find(node, tick) if intervals else np.zeros(0, np.int64)
    reference = intervals.values[interval] if intervals else rows["d"][:, 0].copy()
    raws = None if raw is None else x[:, raw].copy()
    held = HeldOut(recording.nodes, node, tick, x[:, : len(model.features)], reference, raws, value, std, quality)
    return held.averaged(interval, intervals.values, intervals.starts) if intervals else held, estimates


def _written(ticks: list[int], recording: Recording, dates: bool) -> list[Any]:
    if not dates:
        return [tick / 1000 if recording.timed else tick for tick in ticks]
    return [time if True in recording.zoned else time.rstrip("Z") for time in written_times(np.array(ticks))]


def _method(result: dict[str, Any], recording: Recording, times: list[Any]) -> str:
    first, split, last = (
        time.replace("T", " ").replace("Z", " UTC")
        if isinstance(time, str)
        else f"{time:,} s"
        if recording.timed
        else f"row {time:,}"
        for time in times
    )
    fleet, intervals = result["fleet"], recording.references
    noun = "mean" if intervals else "row"
    return (
        f"The {result['kind']} model learnt from {counted(fleet['learnt'], noun)}, from {first} until {split}. "
        f"It then learnt nothing more, and was scored on the next {fleet['rows']:,}, up to {last}, "
        f"at {counted(len(result['nodes']), 'node')}."
        + (f" Each is a sensor's mean over {duration(intervals.length)}." if intervals else "")
        + (f" Not scored, for want of a later reference: {listed(left)}." if (left := result["unscored"]) else "")
    )


def _print(result: dict[str, Any], method: str, options: FileOptions) -> None:
    if options.json or options.csv:
        print_data(result, estimate_rows({"nodes": result["nodes"] | {"(all)": result["fleet"]}}, ()), options)
        return
    shown = list(result["nodes"])[:MOST_NODES]
    lines = ["", *aligned(tables.node_table(result, shown)), *more_nodes(len(result["nodes"]))]
    lines += ["", *aligned(tables.fleet_table(result)), "", method]
    if verdict := result.get("target"):
        lines += ["", *aligned(tables.target_table(verdict, shown), words=2), "", *tables.target_sentences(verdict)]
    show(lines)
