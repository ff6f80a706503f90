"""What programs hand to the client: other libraries' types, and honest mistakes."""

from decimal import Decimal

import numpy as np
import pytest

from sensorfit import Client, SensorfitError
from sensorfit.client import _spec_of
from sensorfit.protocol.errors import BadMessage, BadRequest, TooLarge

SPEC = {
    "kind": "diffusion",
    "nodes": ["left", "right"],
    "features": ["pm", "rh"],
    "shared": "all",
    "step_size": 0.1,
    "combination": "none",
    "intercept": False,
}
D, X = np.ones((3, 2)), np.ones((3, 2, 2))


class Row:
    """What the client sees of a pandas Series."""

    def __init__(self, **cells):
        self.keys, self._cells = cells.keys, cells

    def __getitem__(self, label):
        return self._cells[label]

    def tolist(self):
        return list(self._cells.values())


class Table(list):
    """And of a DataFrame."""

    columns = ("right", "left")


@pytest.mark.parametrize("x", [Row(rh=2, pm=1), Row(first=1, second=2), range(1, 3), [Decimal(1), np.int8(2)]])
def test_features_reach_their_columns_from_any_type(client, name, x):
    network = client.create(name, SPEC)
    with network.stream() as stream:
        stream.send("left", d=1, x=x)
    assert network.flush(nodes="left", fields="w")["nodes"] == {"left": {"w": [0.1, 0.2]}}
    assert network.predict([{"node": "left", "x": x}])[0]["value"] == pytest.approx(0.5)


def test_what_is_masked_is_missing(client, name):
    network = client.create(name, SPEC)
    with network.stream() as stream:
        stream.send_rounds(np.ma.array(D, mask=[[0, 1]] * 3), X)
    assert [node["samples"] for node in network.flush()["nodes"].values()] == [3, 0]


def test_a_mistake_is_raised_at_once_and_the_stream_goes_on(client, name):
    with client.create(name, SPEC).stream() as stream:
        with pytest.raises(BadMessage, match="x must be an array of real numbers"):
            stream.send_rounds(D, X + 1j)
        with pytest.raises(BadMessage, match="nodes in another order"):
            stream.send_rounds(Table(D), X)
        with pytest.raises(BadMessage, match="more than 1,024 values"):
            stream.send_rounds(D, np.ones((3, 2, 70_000)))
        with pytest.raises(BadRequest, match="names are strings"):
            stream.send_rounds(D, X, nodes=[0, 1])
        with pytest.raises(TooLarge, match="send_rounds"):
            stream.send("left", d=1, x=[1 / 3] * 10**6)
        stream.send("left", d=np.float32("inf"), x=[1, 2])
        stream.send_rounds(D[:, :1], X[:, :1], nodes="left")
    assert (stream.accepted, stream.rejected_count) == (3, 1)


def test_one_reference_needs_no_axis_of_its_own(client, name):
    with client.create(name, {"kind": "iva", "nodes": ["a", "b"], "channels": 2, "references": 1}).stream() as stream:
        stream.send_rounds(D[:, 0], X)
    assert stream.accepted == 6


def test_an_open_stream_and_its_network_know_of_each_other(client, name):
    network = client.create(name, SPEC)
    with network.stream() as stream:
        network.update(remove_nodes=["right"])
        stream.send_rounds(np.ones((200_000, 1)), np.ones((200_000, 1, 2)))
        assert network.flush()["samples"] == 200_000


def test_a_closed_client_says_so(server):
    with Client(server.url) as client:
        pass
    with pytest.raises(SensorfitError, match="the client is closed"):
        client.networks()


def test_a_mangled_token_is_not_quoted(server):
    with pytest.raises(BadRequest, match="copy it again") as raised:
        Client(server.url, token="sec\nret")
    assert "sec" not in str(raised.value)
    with Client(server.url, token="secret\n") as client:
        assert isinstance(client.networks(), list)


def test_a_spec_from_a_later_server_is_read():
    assert _spec_of({"kind": "pooled", "features": 2, "memory": 50, "new_option": 1}).memory == 50
