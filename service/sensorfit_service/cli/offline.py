"""An engine with no server, driven by a recording. `fit`, `apply` and `evaluate` share this."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import msgspec

from sensorfit.protocol.changes import Changes
from sensorfit.protocol.errors import BadRequest, BadSpec, SensorfitError
from sensorfit.protocol.messages import Reference
from sensorfit.protocol.samples import Samples, listed
from sensorfit.protocol.specs import parse_spec
from sensorfit.tables import outputs, waveforms
from sensorfit.tables.account import Account, Progress
from sensorfit.tables.ahead import map_ahead
from sensorfit.tables.recording import Recording
from sensorfit.tables.spool import Rows
from sensorfit_service.cli.file_inputs import in_order_of, new_spec, read_files
from sensorfit_service.cli.file_options import Destinations, FileOptions
from sensorfit_service.cli.report import print_accounts, progress_bar, tell

if TYPE_CHECKING:
    from sensorfit_kernels.iva import Iva
    from sensorfit_kernels.regression.base import Regression
    from sensorfit_service.engine.network import Engine

_LARGE_BYTES = 2**24
_READ_ONLY_ENDINGS = (".xlsx", ".xls", ".ods", ".parquet", ".vhdr", ".xdf", ".gz", ".bz2", ".xz", ".zst")
_RECORD_BYTES = 64 * 2**20
"""Of the latest readings, which references are still to be joined to."""


def read_while_warming(options: FileOptions, kind: str, resources: ExitStack, needs_target: bool = True) -> Recording:
    """The kernels load on another thread once a large input has begun to read well."""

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

    with progress_bar() as progress, ThreadPoolExecutor(1) as thread:
        recording = read_files(options, kind == "iva", resources, reading, needs_target)
    print_accounts(recording.accounts)
    return recording


class Model:
    def __init__(self, engine: "Engine") -> None:
        self.engine = engine

    @classmethod
    def new(cls, given: dict[str, Any], recording: Recording) -> "Model":
        from sensorfit_service.engine.network import Engine

        return cls(Engine("fit", parse_spec(new_spec(given, recording))))

    @classmethod
    def open(cls, path: Path) -> "Model":
        from sensorfit_service.engine.network import Engine
        from sensorfit_service.engine.records import DamagedRecord

        try:
            return cls(Engine.restore(path.stem, path.read_bytes()))
        except OSError as error:
            raise BadRequest(f"{path} cannot be read: {error.strerror}") from None
        except (DamagedRecord, SensorfitError, ValueError, LookupError, TypeError) as error:
            raise BadRequest(f"{path} is no model that `fit --model` or `export` wrote: {error}") from None

    @property
    def features(self) -> tuple[str, ...]:
        return self.engine.spec.layout().x

    def change(self, **fields: Any) -> None:
        from sensorfit_service.engine.requests import plan_change

        self.engine.apply(plan_change(self.engine, Changes(**fields), lambda *_: None), 0)

    def estimates(self, *chosen: Any) -> dict[str, Any]:
        estimates: dict[str, Any] = msgspec.json.decode(self.engine.estimates(*chosen))
        return estimates | {"id": None}  # which is random, and only tells apart a server's networks

    def in_order(self, recording: Recording) -> Recording:
        return in_order_of(self.engine.spec, recording)

    def meet(self, recording: Recording) -> Recording:
        """Take on the recording's new nodes. One sensor is the same sensor, whatever its next file is called."""
        known = self.engine.nodes
        if len(known) == len(recording.nodes) == 1 and not recording.node_column:
            recording = replace(recording, nodes=list(known), x={known[0]: recording.x[recording.nodes[0]]})
        recording = self.in_order(recording)
        if new := [node for node in recording.nodes if node not in self.engine.admission.roster.row]:
            self.change(add_nodes=new)
            if recording.labelled:
                tell([f"new to the model, and so calibrated from the fleet at first: {listed(new)}"])
        return recording

    def learn(self, recording: Recording, progress: Progress) -> Account:
        from sensorfit_service.engine.entries import Trimmed

        engine, account, done = self.engine, Account("fitted"), 0
        kept_days = engine.spec.keep_days
        self.change(keep_days=(kept_days or 1) if recording.references else 0)

        def prepared(batch: tuple[Rows, list[Reference]]) -> tuple[list[Samples], list[Reference]]:
            rows, references = batch
            return [recording.samples(rows[part]) for part in recording.messages(rows)], references

        for messages, references in map_ahead(prepared, recording.batches(), 1):
            for samples in messages:
                rejected, _ = engine.feed(samples)
                account.rows += len(samples)
                account.reject(len(rejected), rejected)
                done += len(samples)
            if references:
                rejected, _ = engine.feed(None, references=references)
                account.rows += len(references)
                account.reject(len(rejected), rejected)
                engine.apply(Trimmed(_RECORD_BYTES), 0)
            engine.flush()  # a window ends with a whole tick, so this makes the rounds that waiting would
            progress("Fitting", done, recording.spool.rows)
        self.change(keep_days=kept_days)
        if not recording.labelled:
            cast("Iva", engine.estimator).finish()
        return account

    def save(self, path: Path, open_to_nodes: bool) -> None:
        if open_to_nodes:
            with suppress(BadSpec):  # some specs need their nodes declared
                self.change(nodes=None)
        with outputs.created(path) as file:
            file.write(self.engine.snapshot(record=False))

    def answers(self, recording: Recording) -> outputs.Answer:
        """For the recording's rows from its start, as readings: they teach nothing, but a faulty sensor shows."""
        estimator, place = self.engine.estimator, self.engine.admission.roster.rows(recording.nodes)
        if recording.labelled:
            cast("Regression", estimator).health.rewind()
            return lambda node, x, tick: estimator.answer(place[node], x, tick)
        separate = cast("Iva", estimator).separator()
        return lambda node, x, _: separate(place[node], x)

    def write(self, recording: Recording, paths: Destinations, progress: Progress) -> None:
        if paths.predictions:
            outputs.write_predictions(paths.predictions, recording, self.answers(recording), progress)
        for path, output in ((paths.signals, "sources"), (paths.cleaned, "cleaned")):
            if path:
                sources = [f"source_{i}" for i in range(cast("Iva", self.engine.estimator).demixing.shape[1])]
                names = sources if output == "sources" else list(self.features)
                waveforms.write_signals(path, recording, self.answers(recording), output, names, progress)


def check_destinations(paths: Destinations, kind: str) -> None:
    if paths.predictions if kind == "iva" else paths.signals or paths.cleaned:
        raise BadRequest("--signals and --cleaned are for --kind iva, and --predictions for the other kinds")
    for path in filter(None, paths):
        if path.suffix.lower() in _READ_ONLY_ENDINGS:
            raise BadRequest(f"{path}: {path.suffix} files are read, but not written; name it .csv")


def check_formats(paths: Destinations, recording: Recording) -> None:
    for path in filter(None, (paths.signals, paths.cleaned)):
        waveforms.check_format(path, recording)
