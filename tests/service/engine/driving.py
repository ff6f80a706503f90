"""An engine driven as a server drives it: through a log, with its pages in a store and a clock of the test's own."""

import json

import numpy as np

from sensorfit.protocol.changes import Changes, Retraction
from sensorfit.protocol.specs import parse_spec
from sensorfit_service.engine.entries import decode_entry, encode_entry
from sensorfit_service.engine.network import Engine
from sensorfit_service.engine.reports import to_json
from sensorfit_service.engine.requests import plan_change, plan_retraction

NODES = ["a", "b", "c"]
HOUR, START = 3_600_000, 1_772_323_200_000
SPECS = {
    "pooled": {"kind": "pooled", "features": ["pm", "rh"]},
    "diffusion": {"kind": "diffusion", "features": ["pm", "rh"], "shared": "all"},
}


class Driven:
    def __init__(self, kind="pooled", **fields):
        self.engine = Engine("test", parse_spec(SPECS[kind] | fields))
        self.time, self.pages = START + 10**10, {}
        self._attach()
        self.take_snapshot()

    def _attach(self):
        self.engine.start_waits(0, lambda: self.time)
        self.engine.record.shelf.fetch = self.pages.__getitem__

    def take_snapshot(self):
        self.snapshot, self.log = self.engine.snapshot(), []
        for key in self.pages.keys() - self.engine.record.keys():
            del self.pages[key]

    def crash(self):
        self.engine = Engine.restore("test", self.snapshot)
        self._attach()
        for record in self.log:
            self.engine.apply(decode_entry(record), 0)

    def write(self, entry):
        if entry is None:
            return []
        self.log.append(encode_entry(entry))
        outputs = self.engine.apply(entry, 0, True)
        unsaved = self.engine.record.shelf.unsaved
        self.pages.update({key: unsaved.pop(key) for key in list(unsaved)})
        return outputs

    def send(self, *messages):
        payloads, acks = [json.dumps(message) for message in messages], []
        while len(acks) < len(payloads):
            self.time += 1000
            entry, answers = self.engine.admit(payloads[len(acks) :])
            self.write(entry)
            acks += answers
        return acks if len(acks) > 1 else acks[0]

    def change(self, **changes):
        self.write(plan_change(self.engine, Changes(**changes)))

    def retract(self, start, stop, nodes=None):
        self.write(entry := plan_retraction(self.engine, Retraction(**{"from": start, "to": stop, "nodes": nodes})))
        return entry.withdrawn

    def flush(self):
        self.write(self.engine.flushing())
        if relearning := self.engine.relearning():
            self.write(relearning.run())
        return json.loads(self.engine.estimates())

    def answers(self, *arguments, **options):
        return json.loads(to_json(self.engine.record.answers().page(*arguments, **options)))


def timeless(reply, *others):
    """Without what differs between two networks that were sent the same, and without these other fields."""
    if not isinstance(reply, dict):
        return reply
    left_out = ("network", "id", "last_seen", "time", *others)
    return {name: timeless(value, *others) for name, value in reply.items() if name not in left_out}


def lines(estimates):
    """By node, its count of samples and then its coefficients."""
    return {name: [node["samples"], *node["w"], node["intercept"]] for name, node in estimates["nodes"].items()}


def assert_alike(estimates, expected):
    assert (estimates["round"], estimates["samples"]) == (expected["round"], expected["samples"])
    assert estimates["samples"] > 0
    for name, line in lines(expected).items():
        np.testing.assert_allclose(lines(estimates)[name], line, rtol=1e-8, atol=1e-10)


def hours(count, seed=0):
    """For each hour, four readings of each node and the reference."""
    rng = np.random.default_rng(seed)
    for hour in range(count):
        start, pm, rh = START + hour * HOUR, rng.uniform(5, 40), rng.uniform(30, 90)
        readings = [
            {"node": node, "tick": start + quarter * HOUR // 4, "x": [(2 + k) * pm + rng.normal(), rh + rng.normal()]}
            for quarter in range(4)
            for k, node in enumerate(NODES)
        ]
        yield readings, {"from": start, "to": start + HOUR, "d": pm - 0.05 * rh + 0.3 * rng.normal()}


def labelled_means(readings, reference):
    by_node = {node: [each["x"] for each in readings if each["node"] == node] for node in reference.get("nodes", NODES)}
    label = {"tick": reference["from"], "d": reference["d"]}
    return [{"node": node, "x": np.mean(x, axis=0).tolist(), **label} for node, x in by_node.items() if x]
