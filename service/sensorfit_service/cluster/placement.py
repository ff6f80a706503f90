"""Which server should run which network. Every server works out the same answer from the same catalogue."""

from collections import Counter
from collections.abc import Collection, Mapping

from xxhash import xxh3_64_intdigest


def least_busy(name: str, counts: Mapping[str, int], servers: Collection[str]) -> str:
    """The server with the fewest networks. Ties go by the network's name, so that a burst of new ones spreads."""
    return min(servers, key=lambda server: (counts.get(server, 0), xxh3_64_intdigest(f"{server}/{name}".encode())))


def adoptions(owners: Mapping[str, str], alive: Collection[str], takers: Collection[str]) -> dict[str, str]:
    """A new owner among `takers` for each network whose owner is gone."""
    counts, moves = Counter(owners.values()), {}
    for name in sorted(name for name, owner in owners.items() if owner not in alive):
        moves[name] = least_busy(name, counts, takers)
        counts[moves[name]] += 1
    return moves


def evening_out(owners: Mapping[str, str], servers: Collection[str], slack: int) -> dict[str, str]:
    """The fewest moves after which no two servers differ by more than `slack` networks, which is at least 1."""
    held: dict[str, list[str]] = {server: [] for server in sorted(servers)}
    for name, owner in sorted(owners.items()):
        if owner in held:
            held[owner].append(name)
    moves = {}
    while held:
        fewest, most = (pick(held, key=lambda server: len(held[server])) for pick in (min, max))
        if len(held[most]) - len(held[fewest]) <= slack:
            break
        held[fewest].append(name := held[most].pop())
        moves[name] = fewest
    return moves
