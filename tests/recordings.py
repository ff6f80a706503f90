"""The public recordings streamed through a server, and the scores of what comes out. For tests and benchmarks."""

from dataclasses import dataclass

import numpy as np
from scipy import signal

BLINK_MICROVOLTS = 120


@dataclass
class Separation:
    """One pass over a recording. `live` and `final` each map `sources` and `cleaned` to a row per sample."""

    x: np.ndarray  # after the high-pass
    d: np.ndarray
    rate: float
    live: dict
    final: dict
    estimates: dict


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


def separate(client, name, path, references=0, high_pass=None):
    """Stream a recording once with default settings, and the first `references` columns of its `d`."""
    with np.load(path) as saved:
        x, d, rate = saved["x"].astype(float), saved["d"].astype(float), float(saved["fs"])
    spec = {"kind": "iva", "nodes": ["a"], "channels": x.shape[1], "references": references}
    network = client.create(name, spec | {"high_pass": high_pass, "sample_rate": rate})
    parts = []
    with network.outputs() as outputs, network.stream() as stream:
        for ticks in np.array_split(np.arange(len(x)), 25):
            stream.send_rounds(d[ticks, :references] if references else None, x[ticks, None], ticks=ticks)
            parts.append(read_outputs(outputs, len(ticks)))
    live = {column: np.concatenate([part[column] for part in parts]) for column in parts[0]}
    node = network.flush()["nodes"]["a"]
    x = high_passed(x, high_pass, rate) if high_pass else x
    sources = (x - node["mean"]) @ np.transpose(node["demixing"])
    cleaned = x - sources[:, :references] @ np.transpose(node["mixing"])[:references]
    return Separation(x, d, rate, live, {"sources": sources, "cleaned": cleaned}, node)


def heartbeats(source, rate):
    """How many peaks stand out, if they come at a steady pace, and otherwise 0."""
    height = np.abs(source - np.median(source))
    peaks, _ = signal.find_peaks(height, height=0.5 * np.percentile(height, 99.5), distance=0.25 * rate)
    intervals = np.diff(peaks)
    return len(peaks) if len(peaks) > 2 and intervals.std() < 0.1 * intervals.mean() else 0


def worst_correlation(sources, true):
    """Of a true source with the row that matches it best."""
    return np.abs(np.corrcoef(true.T, sources.T)[: true.shape[1], true.shape[1] :]).max(axis=1).min()


def blinks(x, rate):
    return signal.find_peaks(np.abs(x[:, 0]), height=BLINK_MICROVOLTS, distance=rate / 2)[0]


def blink_scores(x, cleaned, rate, first=0):
    """From sample `first` on: the share of the blinks' height that is left, and that of the energy that changed more
    than half a second from any blink."""
    peaks, time = blinks(x, rate), np.arange(len(x))
    far = (np.abs(time[:, None] - peaks).min(axis=1) > rate / 2) & (time >= first)
    peaks = peaks[peaks >= first]
    left = np.abs(cleaned[peaks, 0]).sum() / np.abs(x[peaks, 0]).sum()
    return left, np.square(cleaned - x)[far].sum() / np.square(x[far]).sum()
