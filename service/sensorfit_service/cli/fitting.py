"""The work of `sensorfit fit` and `sensorfit apply`."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from sensorfit.protocol.errors import BadRequest
from sensorfit.protocol.samples import listed
from sensorfit.protocol.specs.defaults import default_kind
from sensorfit.tables import outputs
from sensorfit.tables.coefficients import read_coefficients
from sensorfit.tables.recording import Recording
from sensorfit.tables.results import history_rows
from sensorfit_service.cli.file_inputs import given_fields, implied_kind, read_files, with_features
from sensorfit_service.cli.file_options import Destinations, FileOptions
from sensorfit_service.cli.offline import Model, check_destinations, check_formats, read_while_warming
from sensorfit_service.cli.report import print_accounts, print_estimates, progress_bar, tell


def fit_files(
    options: FileOptions,
    paths: Destinations,
    history: Path | None,
    save: Path | None,
    start: Path | None,
    seed: Path | None,
) -> None:
    given = given_fields(options)
    inputs = [*options.files, options.reference, options.spec, seed]
    outputs.check_paths([*paths, history, save], inputs)
    outputs.check_paths([*paths, history], [start])
    model = Model.open(start) if start else None
    given = given if model else implied_kind(options, bool(paths.signals or paths.cleaned)) | given
    kind = model.engine.spec.kind if model else given.get("kind") or default_kind(given, len(options.x or ()))
    check_destinations(paths, kind)
    if seed and kind == "iva":
        raise BadRequest("--seed takes the coefficients of a regression; for iva, give templates in --spec")
    with ExitStack() as resources:
        options = with_features(options, model.engine.spec) if model else options
        recording = read_while_warming(options, kind, resources, needs_target=not seed)
        check_formats(paths, recording)
        with progress_bar() as progress:
            progress("Starting (a first run also compiles)", 0, 1)
            if model:
                model.change(**given)
            model = model or Model.new(given, recording)
            recording = model.meet(recording)
            if start and recording.timed and recording.labelled:
                _tell_of_overlap(model, recording)
            if seed:
                _seed(model, read_coefficients(seed, model.features, recording.nodes, options.node))
            account = model.learn(recording, progress)
        print_accounts([account] if account.skipped else [])
        if kind != "iva" and not seed and not model.engine.estimator.samples:
            raise BadRequest("no usable row has a value for --d and every --x, so there is nothing to learn from")
        if history:
            outputs.write_rows(history, history_rows(model.engine.curves()))
        if save:
            model.save(save, open_to_nodes=not start and "nodes" not in given)
        print_estimates(model.estimates, model.features, options)
        with progress_bar() as progress:
            model.write(recording, paths, progress)


def _tell_of_overlap(model: Model, recording: Recording) -> None:
    nodes, first = model.estimates()["nodes"], recording.spool.span()[0]
    if seen := [name for name in recording.nodes if (last := nodes[name]["last_label"]) is not None and last >= first]:
        tell([f"the files begin before the model's last label for {listed(seen)}; a row that it has seen counts twice"])


def _seed(model: Model, coefficients: dict[str, Any]) -> None:
    if absent := [name for name in coefficients if name not in model.engine.admission.roster.row]:
        tell([f"--seed has nodes that the files do not: {listed(absent)}"])
    model.change(add_nodes=absent, seed=coefficients)


def apply_model(path: Path, options: FileOptions, paths: Destinations) -> None:
    if not any(paths):
        raise BadRequest("name the file to write with --predictions or, for signals, --cleaned or --signals")
    outputs.check_paths(paths, [*options.files, path])
    model = Model.open(path)
    separating, known = model.engine.spec.kind == "iva", list(model.engine.nodes)
    check_destinations(paths, model.engine.spec.kind)
    with ExitStack() as resources:
        with progress_bar() as progress:
            options = replace(with_features(options, model.engine.spec), d=None if separating else options.d)
            recording = read_files(options, separating, resources, progress, needs_target=False)
        print_accounts(recording.accounts)
        check_formats(paths, recording)
        if not set(known) & set(recording.nodes) and not recording.node_column and len(known) > 1:
            raise BadRequest(f"the model's nodes are {listed(known)}; name the files so, or their column with --node")
        recording = model.meet(recording)
        if separating and (new := [node for node in recording.nodes if node not in known]):
            raise BadRequest(f"the model has not learnt {listed(new)}; its nodes are {listed(known)}")
        with progress_bar() as progress:
            model.write(recording, paths, progress)
