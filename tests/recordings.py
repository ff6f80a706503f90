"""The public recordings, a made one, and the scores of what comes out of them. For tests and benchmarks."""

import numpy as np
from scipy import signal

HEADSETS = {"eeglab_eog": (None, 120), "muse_blinks": (60, 150), "openbci_blinks": (60, 100)}
"""The mains, and the microvolts on channel 0 from which a peak is scored as a blink."""

FOETUSES = ["fetal_a01", "fetal_a03", "fetal_a04", "fetal_a12"]


def load(folder, name):
    with np.load(folder / f"signals/{name}.npz") as saved:
        return {key: saved[key].astype(float) for key in ("x", "d", "fetal_beats") if key in saved} | {
            "fs": int(saved["fs"])
        }


def made_head(seconds, channels=8, rate=250, blinks=True, seed=0, period=4.3, first=3.5):
    """Microvolts of smooth brain sources over electrode offsets, and the blinks that are added to them."""
    rng, time = np.random.default_rng(seed), np.arange(seconds * rate) / rate
    brain = signal.lfilter([0.4], [1, -0.9], rng.laplace(size=(len(time), channels)), axis=0)
    brain = brain @ rng.normal(0, 9 / np.sqrt(channels), (channels, channels)) + rng.normal(0, 1, brain.shape)
    blink = sum(
        rng.uniform(150, 250) * np.exp(-(((time - at) / 0.08) ** 2)) for at in np.arange(first, seconds, period)
    )
    artefact = blinks * np.outer(blink, np.geomspace(1, 0.05, channels))
    return brain + artefact + rng.normal(0, 1e4, channels), artefact


def high_passed(x, cutoff, rate):
    """The causal filter, for a signal that had always held its first value."""
    return signal.sosfilt(signal.butter(2, cutoff, "highpass", fs=rate, output="sos"), x - x[0], axis=0)


def read_outputs(messages, samples):
    """The columns of the next `samples` outputs."""
    received = []
    while samples > 0:
        received.append(next(messages))
        samples -= len(received[-1]["node"])
    return {name: np.concatenate([message[name] for message in received]) for name in received[0]}


def filtered(x, rate, mains=None):
    """After a high-pass at 1 Hz, and notches at the mains' harmonics."""
    x = high_passed(x, 1, rate)
    for n in range(1, int(0.495 * rate / mains) + 1) if mains else ():
        x = signal.lfilter(*signal.iirnotch(n * mains, 15 * n, rate), x, axis=0)
    return x


def separate(client, name, x, rate, d=None, **options):
    """Stream a recording through a server. Returns the live outputs, the final sources, and the node's estimates."""
    spec = {"kind": "iva", "nodes": ["a"], "channels": x.shape[1], "references": 0 if d is None else d.shape[1]}
    network, parts = client.create(name, spec | {"sample_rate": rate} | options), []
    with network.outputs() as outputs, network.stream() as stream:
        for ticks in np.array_split(np.arange(len(x)), 25):
            stream.send_rounds(None if d is None else d[ticks], x[ticks, None], ticks=ticks)
            parts.append(read_outputs(outputs, len(ticks)))
    node = network.flush()["nodes"]["a"]
    live = {column: np.concatenate([part[column] for part in parts]) for column in parts[0]}
    return live, (x - node["mean"]) @ np.transpose(node["demixing"]), node


def heartbeats(source, rate):
    """How many peaks stand out, if they come at a steady pace, and otherwise 0."""
    height = np.abs(source - np.median(source))
    peaks, _ = signal.find_peaks(height, height=0.5 * np.percentile(height, 99.5), distance=0.25 * rate)
    intervals = np.diff(peaks)
    return len(peaks) if len(peaks) > 2 and intervals.std() < 0.1 * intervals.mean() else 0


def worst_correlation(sources, true):
    """Of a true source with the row that matches it best."""
    return np.abs(np.corrcoef(true.T, sources.T)[: true.shape[1], true.shape[1] :]).max(axis=1).min()


def beat_f1(sources, beats, rate):
    """Of the source, and the sign, whose peaks best match the annotated `beats` within 50 ms."""
    band, best = signal.butter(2, [10, 45], "bandpass", fs=rate, output="sos"), 0.0
    for source in signal.sosfiltfilt(band, sources, axis=0).T:
        for signed in (source, -source):
            peaks = signal.find_peaks(signed, height=0.4 * np.percentile(signed, 99), distance=0.3 * rate)[0]
            hits = (np.abs(beats[:, None] - peaks).min(axis=1, initial=rate) <= 0.05 * rate).sum()
            best = max(best, 2 * hits / (len(peaks) + len(beats)))
    return best


def blink_scores(x, cleaned, rate, height):
    """The median share of a blink that is left on channel 0 from the third on, and that of the energy which changed
    more than half a second from any. The first three seconds do not count."""
    slow = signal.sosfiltfilt(signal.butter(4, 15, fs=rate, output="sos"), [x[:, 0], cleaned[:, 0]])
    peaks, time = signal.find_peaks(np.abs(slow[0]), height=height, distance=rate // 2)[0], np.arange(len(x))
    peaks = peaks[peaks > 3 * rate]
    far = (np.abs(time[:, None] - peaks).min(axis=1) > rate // 2) & (time > 3 * rate)
    return np.median(np.abs(slow[1] / slow[0])[peaks[2:]]), np.square(cleaned - x)[far].sum() / np.square(x[far]).sum()
