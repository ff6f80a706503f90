"""Takes over what the first release's bridge kept: values that await others, and readings that await a reference."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np

from sensorfit.bridges.joins import fields_of, reference
from sensorfit.bridges.journal import Journal, messages_of
from sensorfit.bridges.plan import Plan, digest
from sensorfit.bridges.state import State
from sensorfit.protocol.messages import Sample
from sensorfit.protocol.specs.base import Layout

# A label stayed after it was learnt, and its readings went. It is open if some still wait, or a node has not passed it.
_OPEN_LABELS = """
SELECT node, first, last + 1, d FROM labels WHERE last > coalesce((SELECT min(tick) FROM clocks), first - 1)
OR EXISTS (SELECT 1 FROM readings WHERE readings.node IN (SELECT node FROM clocks) AND tick BETWEEN first AND last)
ORDER BY last
"""


def upgrade(plan: Plan, layout: Layout, state: State) -> None:
    """The server now averages, so readings and references go to it by way of the journal."""
    name = digest(plan.session, plan.network, layout.x, layout.d, layout.node_x, plan.mapping.x, plan.mapping.d)
    path = plan.state / f"{name}.db"
    if not path.exists():
        return
    if state.get("upgraded") != name:
        with closing(sqlite3.connect(path, timeout=0)) as old:
            parts = old.execute("SELECT node, place, tick, value FROM parts")
            named = ((node, fields_of(layout, node)[place], tick, value) for node, place, tick, value in parts)
            state.db.executemany("REPLACE INTO parts VALUES (?, ?, ?, ?)", named)
            readings = old.execute("SELECT node, tick, x FROM readings ORDER BY rowid")
            samples = (Sample(node, np.frombuffer(x).tolist(), None, tick) for node, tick, x in readings)
            state.put("upgraded", name)
            Journal(state).add(messages_of(samples, (reference(*label) for label in old.execute(_OPEN_LABELS))))
    for ending in ("-wal", ""):
        Path(f"{path}{ending}").unlink(missing_ok=True)
