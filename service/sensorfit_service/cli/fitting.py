"""The work of `sensorfit fit`: files through the engine, and the results into files."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

import msgspec

from sensorfit.protocol.errors import BadRequest
from sensorfit.protocol.specs.defaults import default_kind
from sensorfit.tables import outputs, waveforms
from sensorfit.tables.account import Account, Progress
from sensorfit.tables.recording import Recording
from sensorfit.tables.results import history_rows
from sensorfit_service.cli.file_inputs import given_fields, in_order_of, new_spec, read_inputs
from sensorfit_service.cli.file_options import FileOptions
from sensorfit_service.cli.report import print_accounts, print_estimates, progress_bar

if TYPE_CHECKING:
    from sensorfit_kernels.iva import Iva
    from sensorfit_service.engine.network import Engine

_LARGE_BYTES = 2**24


class Destinations(NamedTuple):
    predictions: Path | None
    signals: Path | None
    cleaned: Path | None
    history: Path | None


def fit_files(options: FileOptions, paths: Destinations) -> None:
    given = given_fields(options)
    kind = given.get("kind") or default_kind(given, len(options.x or ()))
    separating = kind == "iva"
    if paths.predictions if separating else paths.signals or paths.cleaned:
        raise BadRequest("--signals and --cleaned are for --kind iva, and --predictions for the other kinds")
    outputs.check_paths(paths, [*options.files, options.reference, options.spec])
    with ExitStack() as resources:
        with progress_bar() as progress, _warming_meanwhile(str(kind), progress) as reading:
            recording, sensors = read_inputs(options, separating, resources, reading)
        print_accounts(recording.accounts)
        for path in filter(None, (paths.signals, paths.cleaned)):
            waveforms.check_format(path, recording)
        with progress_bar() as progress:
            progress("Starting (a first run also compiles)", 0, 1)
            engine = _new_engine(new_spec(given, recording))
            recording, sensors = in_order_of(engine.spec, recording), in_order_of(engine.spec, sensors)
            account = _learn(engine, recording, progress)
        print_accounts([account] if account.skipped else [])
        if not separating and not engine.estimator.samples:
            raise BadRequest(f"no usable row has a value in {recording.d[0]!r}, so there is nothing to learn from")
        with progress_bar() as progress:
            _write(engine, sensors, paths, progress)
        print_estimates(lambda *chosen: msgspec.json.decode(engine.estimates(*chosen)), engine.spec.layout().x, options)


@contextmanager
def _warming_meanwhile(kind: str, progress: Progress) -> Iterator[Progress]:
    """Load the kernels on another thread once a large input has begun to read well."""

    def warm_kind() -> None:
        from sensorfit_service.runtime.warming import warm

        warm(kind)  # whatever fails here fails again, and is reported, when the engine is made

    started = False

    def reading(stage: str, done: int, total: int) -> None:
        nonlocal started
        if total > _LARGE_BYTES and not started:
            started = True
            thread.submit(warm_kind)
        progress(stage, done, total)

    with ThreadPoolExecutor(1) as thread:
        yield reading


def _new_engine(spec: dict[str, object]) -> "Engine":
    from sensorfit.protocol.specs import parse_spec
    from sensorfit_service.engine.network import Engine

    return Engine("fit", parse_spec(spec))


def _learn(engine: "Engine", recording: Recording, progress: Progress) -> Account:
    account = Account("fitted")
    done = 0
    batches = ([recording.samples(rows[part]) for part in recording.messages(rows)] for rows in recording.windows())
    with ThreadPoolExecutor(1) as thread:
        upcoming = thread.submit(next, batches, None)
        while messages := upcoming.result():
            upcoming = thread.submit(next, batches, None)
            for samples in messages:
                rejected, _ = engine.feed(samples)
                account.rows += len(samples)
                account.reject(len(rejected), rejected)
                done += len(samples)
            engine.flush()  # a window ends with a whole tick, so this makes the rounds that waiting would
            progress("Fitting", done, recording.spool.rows)
    return account


def _write(engine: "Engine", recording: Recording, paths: Destinations, progress: Progress) -> None:
    rows = engine.admission.roster.rows(recording.nodes)

    def by_row(answer: outputs.Answer) -> outputs.Answer:
        return lambda node, x: answer(rows[node], x)

    if paths.predictions:
        outputs.write_predictions(paths.predictions, recording, by_row(engine.estimator.predict), progress)
    for path, output in ((paths.signals, "sources"), (paths.cleaned, "cleaned")):
        if path:
            model = cast("Iva", engine.estimator)
            sources = [f"source_{i}" for i in range(model.demixing.shape[1])]
            names = sources if output == "sources" else list(engine.spec.layout().x)
            waveforms.write_signals(path, recording, by_row(model.separator()), output, names, progress)
    if paths.history:
        outputs.write_rows(paths.history, history_rows(engine.curves()))
