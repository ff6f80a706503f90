"""From the options of `fit` and `send` to samples and a spec."""

import json
import math
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sensorfit.protocol.errors import BadRequest
from sensorfit.protocol.samples import listed
from sensorfit.protocol.specs.defaults import default_kind, regression_spec
from sensorfit.tables.account import Progress, counted
from sensorfit.tables.columns import NODE, candidates
from sensorfit.tables.recording import Recording, read_recording
from sensorfit.tables.reference import with_reference
from sensorfit.tables.selection import Selection
from sensorfit_service.cli.file_options import FileOptions
from sensorfit_service.cli.report import tell

if TYPE_CHECKING:
    from sensorfit.protocol.specs import BaseSpec

RATE_TOLERANCE = 0.02
"""A rate that is worked out from a column of times is not exact."""
_SIGNAL_ENDINGS = (".edf", ".bdf", ".vhdr", ".xdf", ".wav")


def given_fields(options: FileOptions) -> dict[str, Any]:
    """The fields of the spec that the user asked for."""
    if options.json and options.csv:
        raise BadRequest("give --json or --csv, not both")
    fields: dict[str, Any] = {}
    if options.spec:
        try:
            fields = dict(**json.loads(options.spec.read_bytes()))
        except (OSError, ValueError, TypeError, RecursionError) as error:
            raise BadRequest(f"--spec {options.spec} must be a file with a JSON object: {error}") from None
    for setting in options.settings or []:
        field, equals, value = setting.partition("=")
        if not equals:
            raise BadRequest(f"--set {setting}: write it as FIELD=VALUE, such as memory=500")
        try:
            fields[field] = json.loads(value)
        except (ValueError, RecursionError):
            fields[field] = value
    flags = {name: getattr(options, name) for name in ("high_pass", "low_pass", "notch", "blinks")}
    fields |= {name: value for name, value in flags.items() if value}
    if options.kind:
        fields["kind"] = options.kind
    if options.shared:
        fields["shared"] = _shared(options.shared, options.x or [])
    if "kind" not in fields and default_kind(fields, 0) == "iva":
        fields["kind"] = "iva"
    return fields


def implied_kind(options: FileOptions, writes_signals: bool = False) -> dict[str, Any]:
    """For a new network. Signal files, signals to write and the lack of --x each point to iva, and two settle it."""
    reads_signals = all(path.suffix.lower() in _SIGNAL_ENDINGS for path in options.files)
    return {"kind": "iva"} if reads_signals + writes_signals + (not options.x) >= 2 else {}


def _shared(names: list[str], features: list[str]) -> list[str] | str:
    if names in (["all"], ["none"]) and names[0] not in features:
        return "all" if names == ["all"] else []
    return [features[found[0]] if (found := candidates(name, features)) else name for name in names]


def with_features(options: FileOptions, spec: "BaseSpec") -> FileOptions:
    """Without --x, the columns are those that the spec names."""
    return options if options.x or not _is_named(spec) else replace(options, x=list(spec.layout().x))


def _is_named(spec: "BaseSpec") -> bool:
    fields = spec.model_dump(include={"features", "channels", "node_channels"})
    return isinstance(fields.get("features", fields.get("channels")), list) and not fields.get("node_channels")


def read_files(
    options: FileOptions, separating: bool, resources: ExitStack, progress: Progress, needs_target: bool = True
) -> Recording:
    """Unless it `needs_target`, all rows may be readings: with no --d, or a reference that has not come so far."""
    x, d, time = tuple(options.x or ()), tuple(options.d or ()), tuple(options.time or ())
    if not separating and (not x or len(d) > 1 or (not d and (needs_target or options.reference))):
        raise BadRequest(
            "name the target once with --d, and each feature with --x, as in --d ref --x pm --x rh; "
            "to separate signals, add --kind iva"
        )
    if (options.series or options.value) and not (options.series and options.value and time and x):
        raise BadRequest("a long table needs --series, --value, --time, and series' names for --x")
    selection = Selection(
        x=x,
        d=d,
        node=options.node,
        time=time,
        missing=tuple(options.missing or ()),
        encoding=options.encoding,
        decimal=options.decimal,
        dates=options.dates,
        time_format=options.time_format,
        timezone=options.timezone,
        series=options.series,
        value=options.value,
        parts=tuple(options.sheet or ()),
        signals=separating,
    )
    if options.reference is None:
        return read_recording(options.files, selection, resources, progress)
    if separating:
        raise BadRequest("--reference averages rows to calibrate them; for iva, name reference signals with --d")
    if not time:
        raise BadRequest("--reference joins by time, so name the sensors' time column with --time")
    theirs = replace(
        selection,
        x=(),
        time=tuple(options.reference_time or time),
        dates=options.reference_dates or options.dates,
        time_format=options.reference_time_format or (None if options.reference_time else options.time_format),
        timezone=options.reference_timezone or options.timezone,
        encoding=options.reference_encoding or options.encoding,
        node=None if options.reference_node == "none" else options.reference_node or options.node,
        node_optional=not options.reference_node,
        series=options.reference_series,
        value=options.reference_value or options.value,
        parts=tuple(options.reference_sheet or ()),
        prefix="--reference-",
    )
    reference = read_recording([options.reference], theirs, resources, progress)
    sensors = read_recording(options.files, replace(selection, d=()), resources, progress)
    return with_reference(sensors, reference, options.reference_stamp, options.reference_interval, needs_target)


def new_spec(given: dict[str, Any], recording: Recording) -> dict[str, Any]:
    """Every node is declared, so that the result does not depend on when each one's first sample arrives."""
    widest = max(recording.x.values(), key=len)
    if given.get("kind") != "iva":
        return {"nodes": recording.nodes} | regression_spec(widest, given)
    return {
        "nodes": recording.nodes,
        "channels": list(widest),
        "node_channels": {node: list(names) for node, names in recording.x.items() if names != widest},
        "sample_rate": recording.sample_rate,
        "references": list(recording.d) or 0,
    } | given


def in_order_of(spec: "BaseSpec", recording: Recording) -> Recording:
    """Match the files' columns to a network's: by name if all names match, and else in the order given."""
    layout = spec.layout()
    rate = getattr(spec, "sample_rate", None)
    if rate and recording.sample_rate and not math.isclose(rate, recording.sample_rate, rel_tol=RATE_TOLERANCE):
        raise BadRequest(
            f"the network runs at {rate:g} Hz, but the files at {recording.sample_rate:g} Hz; "
            "resample them, or choose another --network"
        )
    if set(recording.d) == set(layout.d) and tuple(recording.d) != layout.d:
        raise BadRequest(f"the network takes the references {listed(layout.d)}; give --d in that order")
    if len(recording.d) not in (0, len(layout.d)):
        raise BadRequest(f"the network takes {counted(len(layout.d), 'reference')}, but --d gives {len(recording.d)}")
    for ours, theirs in {(names, layout.node_x.get(node, layout.x)) for node, names in recording.x.items()}:
        plain = [name.replace(NODE, "") for name in ours]  # a wide table's 'pm_{node}' is another table's 'pm'
        found = [(candidates(name.replace(NODE, ""), plain) or candidates(name, ours))[:1] for name in theirs]
        if len(ours) == len(theirs) and all(match in ([], [i]) for i, match in enumerate(found)):
            if found.count([]) > 1 and _is_named(spec):
                tell([f"matched by order, since the names differ: {listed(ours)} are taken as {listed(theirs)}"])
            continue
        if sorted(found) != [[i] for i in range(len(ours))] or len(set(recording.x.values())) > 1 or layout.node_x:
            raise BadRequest(
                f"the network takes {listed(theirs)}, but --x gives {listed(ours)}; give one for each, in order"
            )
        return replace(recording, x_order=[i for (i,) in found])
    return recording
