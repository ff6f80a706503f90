"""The only code that knows how format 1 laid out the engine's snapshots.

Its log entries need no upgrade: entries have only gained fields, whose defaults mean what leaving them out did.
"""

from typing import Any

import msgspec
import numpy as np
import xxhash

from sensorfit_kernels.estimator import NO_TICK, Arrays
from sensorfit_service.engine.record.pages import LAST_TICK

State = tuple[dict[str, Any], Arrays]


def upgraded(fields: dict[str, Any], arrays: Arrays) -> State:
    """Format 1 had no clock and kept no record, so the record begins with the next sample."""
    if "record" in fields:
        return fields, arrays
    nodes, arrays = len(fields["nodes"]), dict(arrays)
    columns = {name: ("<i8", [0], 0) for name in ("number", "node", "tick", "time")}
    series = {"columns": columns, "pages": [], "counts": [0, int(NO_TICK), 0]}
    learnt = int(arrays["queues/arrivals"]) > len(arrays["queues/slots"])
    counts = [0, 0, int(NO_TICK), LAST_TICK if learnt else int(NO_TICK)]
    lessons = {"checkpoints": [], "changes": [], "counts": counts, "rounds": series, "amendments": series}
    for name in ("readings", "lessons/rounds", "lessons/amendments"):
        arrays |= {f"record/{name}/{column}": np.empty(0, np.int64) for column in columns}
    for name, never in {"joined": 0, "last_seen": 0, "value": np.nan, "std": np.nan, "quality": -1}.items():
        arrays[f"activity/{name}"] = np.full(nodes, never)
    x = arrays.pop("awaited/x")
    arrays["identified/rows"] = np.hstack([np.tile([-1, NO_TICK, 1], (len(x), 1)), x.view(np.int64)])
    arrays["producers/receipts"] = arrays.pop("producers/digests").astype(np.int64)
    arrays["serials"] = np.arange(nodes)
    return fields | {
        "id": xxhash.xxh3_64_hexdigest(msgspec.json.encode(fields["first_spec"])),
        "began": 0,
        "revision": 0,
        "time": 0,
        "learnt_at": 0,
        "issued": nodes,
        "resets": {},
        "identified": fields["awaited"],
        "producers": {"heard": fields["producers"], "reasons": []},
        "record": {"columns": [], "counts": [0, 0], "readings": series | {"ids": []}, "lessons": lessons},
    }, arrays
