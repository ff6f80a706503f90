from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from sensorfit_service.cluster.placement import adoptions, evening_out, least_busy

SERVERS = st.sampled_from("abcde")
OWNERS = st.lists(SERVERS, max_size=60).map(lambda owners: {f"n{i}": owner for i, owner in enumerate(owners)})


def gap(owners, servers):
    counts = [Counter(owners.values())[server] for server in servers]
    return max(counts) - min(counts)


@given(OWNERS, st.sets(SERVERS, min_size=1))
def test_only_networks_without_a_living_owner_are_adopted_and_by_the_least_busy(owners, alive):
    moves = adoptions(owners, alive, alive)
    assert moves.keys() == {name for name, owner in owners.items() if owner not in alive}
    counts = Counter((owners | moves).values())
    assert all(counts[taker] <= min(counts[server] for server in alive) + 1 for taker in moves.values())
    assert set(moves.values()) <= alive


@given(OWNERS, st.sets(SERVERS, min_size=1), st.integers(1, 8), st.data())
def test_evening_out_ends_whichever_server_moves_first(owners, servers, slack, data):
    for _ in range(len(evening_out(owners, servers, slack)) + 1):
        if not (moves := evening_out(owners, servers, slack)):
            break
        name = data.draw(st.sampled_from(sorted(moves)))
        assert {owners[name], moves[name]} <= servers
        owners[name] = moves[name]
    assert not moves
    assert gap(owners, servers) <= slack


def test_a_new_server_gets_its_share_and_nothing_else_moves():
    moves = evening_out({f"n{i}": "ab"[i % 2] for i in range(12)}, "abc", 1)
    assert list(moves.values()) == ["c"] * 4


def test_networks_that_are_created_at_once_spread():
    counts = Counter(least_busy(f"n{i}", {}, "abc") for i in range(300))
    assert min(counts[server] for server in "abc") > 70
