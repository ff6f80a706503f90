"""Files of many shapes, for the benchmark of `fit` and `send`."""

import gzip
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Fleet:
    """Air sensors that report once a minute."""

    rows: int
    nodes: int = 50
    features: int = 3
    labelled: float = 1.0
    shuffled: bool = False
    in_step: bool = True
    """Otherwise no two rows share a time."""
    time_format: str | None = None
    semicolons: bool = False
    zipped: bool = False
    file_per_node: bool = False

    def reading(self) -> dict[str, str | None]:
        """What a peer is told about the files."""
        separator, decimal = ";," if self.semicolons else ",."
        return {"separator": separator, "decimal": decimal, "time_format": self.time_format}

    def columns(self) -> list[str]:
        features = [word for i in range(self.features) for word in ("--x", f"x{i}")]
        return ["--time", "time", *([] if self.file_per_node else ["--node", "node"]), "--d", "ref", *features]

    def write(self, folder: Path) -> list[Path]:
        # Imported here to keep the measuring process small.
        import numpy as np
        import pyarrow as pa
        import pyarrow.compute as pc
        import pyarrow.csv

        random = np.random.default_rng(0)
        row = random.permutation(self.rows) if self.shuffled else np.arange(self.rows)
        minute, node = np.divmod(row, self.nodes)
        time = pa.array(np.datetime64("2024-01-13T00:00:00") + 60 * minute + (0 if self.in_step else node))
        x = random.normal(20, 5, (self.features, self.rows)).round(2)
        ref = (random.normal(size=self.features) @ x + node / self.nodes + random.normal(size=self.rows)).round(2)
        if self.time_format:
            times = time.dictionary_encode()
            time = pc.strftime(times.dictionary, self.time_format).take(times.indices)
        columns = {
            "time": time,
            "node": pa.array([f"s{i:02}" for i in range(self.nodes)]).take(node),
            "ref": pa.array(ref, mask=random.random(self.rows) > self.labelled),
        }
        table = pa.table(columns | {f"x{i}": values for i, values in enumerate(x)})
        tables = [table.take(row[i :: self.nodes]) for i in range(self.nodes)] if self.file_per_node else [table]
        paths = [folder / f"s{i}.csv{'.gz' * self.zipped}" for i in range(len(tables))]
        for path, part in zip(paths, tables, strict=True):
            sink = pa.BufferOutputStream()
            pyarrow.csv.write_csv(part, sink, pyarrow.csv.WriteOptions(quoting_style="none"))
            text = sink.getvalue().to_pybytes()
            text = text.translate(bytes.maketrans(b",.", b";,")) if self.semicolons else text
            path.write_bytes(gzip.compress(text, 1) if self.zipped else text)
        return paths


@dataclass(frozen=True)
class Mixture:
    """Channels that mix as many sources."""

    rows: int
    channels: int = 8

    def reading(self) -> dict[str, str | None]:
        return {}

    def columns(self) -> list[str]:
        return []

    def write(self, folder: Path) -> list[Path]:
        import numpy as np

        random = np.random.default_rng(0)
        sources = random.laplace(size=(self.rows, self.channels))
        np.savez(folder / "mixture.npz", x=sources @ random.normal(size=(self.channels, self.channels)))
        return [folder / "mixture.npz"]
