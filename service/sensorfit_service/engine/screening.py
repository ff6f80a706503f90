"""One pass over decoded samples that checks their values and digests each message."""

import numpy as np
from numpy.typing import NDArray

from sensorfit_kernels.estimator import Floats, Indices
from sensorfit_kernels.jit.compiling import kernel

_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


@kernel(inline="always")
def _mix(state: np.uint64, word: np.uint64) -> np.uint64:
    state = (state ^ word) * _ODD
    return state ^ (state >> _HALF)


@kernel(_nrt=False)
def screen(
    message_ends: Indices,
    identity: NDArray[np.uint64],
    tick: Indices,
    x: Floats,
    d: Floats,
    low: Floats,
    high: Floats,
    bad_column: Indices,
    digests: Indices,
) -> int:
    """Count the samples with a value outside [low, high], and give each one's column (of x, then d), or -1.

    NaN is outside every range, except that a `d` of NaN throughout was not sent. A message's digest covers its
    samples (`identity` stands for node and id) and not their spelling, so a resend may be encoded afresh.
    Digests are stored: changing how they are made changes the format.
    """
    width, targets = x.shape[1], d.shape[1]
    bad_samples = row = 0
    for message, end in enumerate(message_ends):
        digest = _ODD
        while row < end:
            content, valid = _mix(identity[row], np.uint64(tick[row])), True
            for i in range(width):
                valid &= (x[row, i] >= low[i]) & (x[row, i] <= high[i])
                content += _mix(_ODD * np.uint64(i + 1), np.float64(x[row, i]).view(np.uint64))
            bad = -1
            if not valid:
                bad = 0
                while low[bad] <= x[row, bad] <= high[bad]:
                    bad += 1
            sent = False
            for i in range(targets):
                sent |= not np.isnan(d[row, i])
            for i in range(targets if sent else 0):
                content = _mix(content, np.float64(d[row, i]).view(np.uint64))
                if bad < 0 and not low[width + i] <= d[row, i] <= high[width + i]:
                    bad = width + i
            bad_column[row] = bad
            bad_samples += bad >= 0
            digest = _mix(digest, content)
            row += 1
        digests[message] = digest >> _HALF
    return bad_samples
