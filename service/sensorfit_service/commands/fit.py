"""`sensorfit fit`."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sensorfit.commands.file_options import FileOptions, with_file_options
from sensorfit.protocol.errors import BadRequest

if TYPE_CHECKING:
    from sensorfit.tables.account import Account, Progress
    from sensorfit.tables.recording import Recording
    from sensorfit_service.engine.network import Engine


@with_file_options
def fit(
    options: FileOptions,
    predictions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each row's prediction and its std, as CSV.")
    ] = None,
    signals: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For iva: write the separated sources, as CSV, NPZ or WAV.")
    ] = None,
    cleaned: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For iva: write the channels without the referenced sources.")
    ] = None,
    history: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the learning curve, as CSV.")] = None,
) -> None:
    """Estimate from files, with no server."""
    from sensorfit.commands.file_inputs import given_fields, in_order_of, new_spec, read_inputs
    from sensorfit.commands.report import print_accounts, print_estimates, progress_bar
    from sensorfit.protocol.specs import parse_spec
    from sensorfit.tables import outputs
    from sensorfit.tables.results import history_rows
    from sensorfit_service.engine.network import Engine

    given = given_fields(options)
    separating = given.get("kind") == "iva"
    if predictions if separating else signals or cleaned:
        raise BadRequest("--signals and --cleaned are for --kind iva, and --predictions for the other kinds")
    outputs.check_paths([predictions, signals, cleaned, history], [*options.files, options.reference, options.spec])
    with ExitStack() as resources:
        with progress_bar() as progress:
            recording, sensors = read_inputs(options, separating, resources, progress)
        print_accounts(recording.accounts)
        spec = parse_spec(new_spec(given, recording))
        recording, sensors = in_order_of(spec, recording), in_order_of(spec, sensors)
        with progress_bar() as progress:
            progress("Starting (a first run also compiles)", 0, 1)
            engine = Engine("fit", spec)
            account = _learn(engine, recording, progress)
            if account.skipped:
                print_accounts([account])
            if not separating and not engine.estimator.samples:
                raise BadRequest(f"no usable row has a value in {recording.d[0]!r}, so there is nothing to learn from")
            node = engine.admission.roster.rows(sensors.nodes)
            if predictions:
                outputs.write_predictions(
                    predictions, sensors, lambda n, x: engine.estimator.predict(node[n], x), progress
                )
    if history:
        outputs.write_rows(history, history_rows(engine.history.columns()))
    print_estimates(json.loads(engine.estimates()), spec.layout().x, options)


def _learn(engine: "Engine", recording: "Recording", progress: "Progress") -> "Account":
    from sensorfit.tables.account import Account

    account = Account("fitted")
    done = 0
    for rows in recording.windows():
        for part in recording.messages(rows):
            samples = recording.samples(rows[part])
            rejected, _ = engine.feed(samples)
            account.rows += len(samples)
            account.reject(len(rejected), rejected)
        engine.flush()  # a window ends with a whole tick, so this makes the rounds that waiting would
        done += len(rows)
        progress("Fitting", done, recording.spool.rows)
    return account
