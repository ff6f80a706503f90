"""Local times in the hour that daylight saving repeats. Their order in the file says which of the two each is in."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from sensorfit.protocol.times import DAY_MS
from sensorfit.tables.account import Account
from sensorfit.tables.spool import Part, Rows
from sensorfit_kernels.estimator import Indices


class Folds:
    def __init__(self) -> None:
        self._held: dict[tuple[str, int], list[Rows]] = defaultdict(list)
        self._direction = 0

    def without_doubtful(self, part: Part, later: Indices) -> Part:
        """Hold back the rows whose time may be `later` than their tick."""
        rows = part.rows
        self._direction += int(np.sign(np.diff(rows["tick"])).sum())
        for i in np.flatnonzero(later).tolist():
            self._held[part.names[rows["node"][i]], int(later[i])].append(rows[i : i + 1].copy())
        return Part(rows[later == 0], part.names, part.position) if later.any() else part

    def settled(self, account: Account, position: int) -> Iterator[Part]:
        """The second hour begins where a node's times go back."""
        for (name, later), held in self._held.items():
            rows = np.concatenate(held[:: -1 if self._direction < 0 else 1])
            rows["node"] = 0
            left = np.ones(len(rows), bool)
            while left.any():
                night = np.flatnonzero(np.abs(rows["tick"] - rows["tick"][left.argmax()]) < DAY_MS)
                left[night], own = False, rows[night]
                steps = np.diff(own["tick"])
                back = np.flatnonzero(steps < 0 if steps.any() else steps == 0)
                if len(back) > 1 and steps.any():
                    account.skip("a local time in the hour that daylight saving repeats, and out of order", len(own))
                    continue
                if len(back):
                    own["tick"][back[len(back) // 2] + 1 :] += later
                yield Part(own, [name], position)
