"""Blink removal on the public headset recordings, and foetal heartbeats, beside the peers.

python -m benchmarks.iva_cleaning

The peers get every help: the filters are applied for them, and ASR is calibrated on the whole recording and may look
half a second ahead. Batch ICA sees everything at once, and loses the component most like channel 0's blinks.
"""

import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from meegkit.asr import ASR
from padasip.filters import FilterRLS
from sklearn.decomposition import FastICA
from threadpoolctl import threadpool_limits

from benchmarks.measure import public_data, table
from sensorfit_kernels import Iva
from sensorfit_kernels.estimator import Floats
from tests.recordings import FOETUSES, HEADSETS, beat_f1, blink_scores, filtered, load


def ours(raw: Floats, d: Floats | None, rate: int, mains: int | None) -> Floats:
    model = Iva(1, raw.shape[1], int(d is not None), blinks=d is None, high_pass=1, notch=mains, sample_rate=rate)
    return np.asarray(model.update(d, raw[:, None], outputs=True)["cleaned"][:, 0])


def asr(x: Floats, rate: int, cutoff: float) -> Floats:
    model = ASR(sfreq=rate, cutoff=cutoff)
    model.fit(x.T)
    return np.concatenate([model.transform(part.T).T for part in np.array_split(x, 2 * len(x) // rate)])


def regression(x: Floats, eog: Floats) -> Floats:
    """Each channel less its fit to the EOG, by RLS."""
    fits = (FilterRLS(eog.shape[1], mu=0.9999, w="zeros").run(channel, eog)[1] for channel in x.T)
    return np.column_stack(list(fits))


def batch_ica(x: Floats, height: float) -> Floats:
    model = FastICA(random_state=0)
    sources = model.fit_transform(x)
    peaks = np.abs(x[:, 0]) > height
    row = np.argmax(model.mixing_[0] * (x[peaks, 0] @ sources[peaks]))
    return np.asarray(x - np.outer(sources[:, row], model.mixing_[:, row]))


def blink_rows(folder: Path) -> Iterator[list[object]]:
    for name, (mains, height) in HEADSETS.items():
        data = load(folder, name)
        raw, rate = data["x"], data["fs"]
        x, eog = filtered(raw, rate, mains), data.get("d", raw[:, 1:2])  # a headset's EOG is its next frontal channel
        methods = {
            "`iva`, `blinks`": partial(ours, raw, None, rate, mains),
            "`iva`, one reference": partial(ours, raw, eog[:, -1], rate, mains),
            "ASR, cutoff 5": partial(asr, x, rate, 5),
            "ASR, cutoff 20": partial(asr, x, rate, 20),
            "RLS on the EOG": partial(regression, x, filtered(eog, rate, mains)),
            "FastICA, batch": partial(batch_ica, x, height),
        }
        for method, clean in methods.items():
            start, cleaned, stop = time.process_time(), clean(), time.process_time()
            yield [name, method, *(f"{share:.1%}" for share in blink_scores(x, cleaned, rate, height)), stop - start]


def foetal_rows(folder: Path) -> Iterator[list[object]]:
    for name in FOETUSES:
        x, beats, rate = load(folder, name).values()
        live = Iva(1, 4, high_pass=1, sample_rate=rate).update(None, x[:, None], outputs=True)["sources"][:, 0]
        batch = FastICA(random_state=0).fit_transform(filtered(x, rate))
        yield [name, *(f"{beat_f1(sources, beats, rate):.3f}" for sources in (live, batch))]


def main() -> None:
    if (folder := public_data()) is None:
        raise SystemExit("Set SENSORFIT_TEST_DATA to the folder of the public recordings")
    Iva.warm_up()
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        header = ["Recording", "Method", "Blink left", "Changed elsewhere", "CPU s"]
        table("Blinks, from the third on", header, blink_rows(folder))
        table("Foetal beats: F1 of the best source", ["Record", "`iva`, live", "FastICA, batch"], foetal_rows(folder))


if __name__ == "__main__":
    main()
