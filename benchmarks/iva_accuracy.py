"""How well `iva` separates with default settings: beside the batch peers, after a change, and on public recordings.

python -m benchmarks.iva_accuracy [peers] [references] [changes] [recordings] [--full] [--seed N]

`--full` takes more seeds and larger shapes, and gives each peer a minute a run. It takes hours.
"""

import argparse
import sys
from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.iva_peers import PEERS, run_peer
from benchmarks.measure import public_data, table
from sensorfit.simulators.mixtures import KINDS, Recording, recording
from sensorfit_kernels import Iva
from sensorfit_kernels.iva.quality import joint_isi
from tests.recordings import heartbeats, load, worst_correlation

Shape = tuple[int, int]
Rows = Iterator[list[object]]

SHAPES = [(1, 2), (1, 8), (4, 4), (8, 8)]


def title(shape: Shape) -> str:
    return f"{shape[0]} × {shape[1]}"


def separable(kind: str, shape: Shape) -> bool:
    return kind != "gaussian" or shape[0] > 1


def learn(data: Recording, **options: float) -> Iva:
    model = Iva(*data.x.shape[1:], data.d.shape[1], **options)
    model.update(data.d, data.x)
    return model


def isi(data: Recording, **options: float) -> float:
    return joint_isi(learn(data, **options).demixing, data.mixing)


def beside_peers(shapes: Sequence[Shape], rounds: int, seeds: range, limit_seconds: float) -> Rows:
    for kind in KINDS:
        for shape in filter(lambda shape, kind=kind: separable(kind, shape), shapes):
            runs, peers = [recording(kind, *shape, rounds, seed) for seed in seeds], {}
            for name in PEERS:
                scores = []
                for data in runs:
                    if not (result := run_peer(name, data.x, data.mixing, limit_seconds)):
                        break
                    scores.append(joint_isi(result[0], data.mixing))
                else:
                    peers[name] = np.median(scores)
            best = min(peers, key=peers.__getitem__)
            for options in [{}, {"pre_emphasis": 0.9}][: 1 + (kind == "autoregressive")]:
                ours = np.median([isi(data, **options) for data in runs])
                label = ", ".join([kind, *options])
                yield [label, title(shape), f"{ours:.4f}", f"{peers[best]:.4f} {best}", f"{ours / peers[best]:.2f}"]


def landed(data: Recording) -> bool:
    """Whether row m holds source m at every node, with the reference's sign wherever the two clearly correlate."""
    gains, rows = learn(data).demixing @ data.mixing, np.arange(data.d.shape[1])
    own = gains[:, rows, rows] / np.linalg.norm(gains[:, rows], axis=2)
    agreement = np.einsum("tkm,tm->km", data.sources[:, :, rows], data.d) / len(data.d)
    return bool((np.abs(own) > 0.95).all() and (own * agreement > -0.05).all())


def references(seeds: range) -> Rows:
    for shape in SHAPES:
        kinds = [kind for kind in KINDS if kind != "autoregressive" and separable(kind, shape)]
        runs = [
            landed(recording(kind, *shape, 10_000, seed, references=min(1 + seed % 4, shape[1]), leak=seed % 2 * 0.3))
            for kind in kinds
            for seed in seeds
        ]
        yield [title(shape), f"{sum(runs)} of {len(runs)}"]


def after_a_change(kind: str, shape: Shape, seeds: range) -> str:
    if not separable(kind, shape):
        return "–"
    changes = np.random.default_rng(seeds[0]).integers(1000, 10_000, len(seeds))
    runs = (recording(kind, *shape, at + 2048, seed, change_at=at) for seed, at in zip(seeds, changes, strict=True))
    scores = np.array([isi(data) for data in runs])
    return f"{np.median(scores):.3f}, {np.mean(scores < 0.05):.0%}"


def recordings() -> Rows:
    if (folder := public_data()) is None:
        yield ["Set SENSORFIT_TEST_DATA to the folder of the public recordings", "", "", ""]
        return
    for name, references in ("daisy_fecg", 1), ("speech_mix", 0):
        x, d, rate = load(folder, name).values()
        model = Iva(1, x.shape[1], references, sample_rate=rate)
        live = model.update(d[:, :references], x[:, None], outputs=True)["sources"][:, 0]
        model.finish()
        parts = ((x - model.mean[0]) @ model.demixing[0].T, d), (live, d), (live[len(x) // 2 :], d[len(x) // 2 :])
        if references:
            yield ["Steady heartbeats in each row", *([heartbeats(row, rate) for row in y.T] for y, _ in parts)]
        else:
            yield ["Speech: worst correlation", *(f"{worst_correlation(*part):.4f}" for part in parts)]


def main(arguments: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["peers", "references", "changes", "recordings"])
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--seed", type=int, default=1000, help="the first one")
    given = parser.parse_args(arguments)
    seeds = range(given.seed, given.seed + (100 if given.full else 20))
    if "peers" in given.parts:
        shapes = [*SHAPES[1:], (1, 16), (16, 16)] if given.full else [(1, 8), (4, 4)]
        rounds, count, limit_seconds = (50_000, 7, 60) if given.full else (20_000, 5, 2)
        header = ["Sources", "Nodes × channels", "`iva`", "Best peer", "Ratio"]
        rows = beside_peers(shapes, rounds, seeds[:count], limit_seconds)
        table(f"Median joint ISI of {count} runs of {rounds:,} rounds", header, rows)
    if "references" in given.parts:
        table("Runs in which every reference took its row", ["Nodes × channels", "Runs"], references(seeds))
    if "changes" in given.parts:
        kinds = [kind for kind in KINDS if kind != "autoregressive"]
        rows = ([kind, *(after_a_change(kind, shape, seeds) for shape in SHAPES)] for kind in kinds)
        header = ["Sources", *map(title, SHAPES)]
        table("2,048 rounds after a change: median joint ISI, and runs under 0.05", header, rows)
    if "recordings" in given.parts:
        header = ["Score", "Final demixing", "Live", "Live, second half"]
        table("One pass", header, recordings())


if __name__ == "__main__":
    main(sys.argv[1:])
