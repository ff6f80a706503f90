"""How much memory the regression kinds take. Specs ask this without loading Numba."""

ROWS_PER_NODE = 400
LEAST_ROWS = 2000
MOST_VALUES = 2**16


def capacity(nodes: int, features: int) -> int:
    """The rows that are kept for refits."""
    wanted = min(max(ROWS_PER_NODE * nodes, LEAST_ROWS), MOST_VALUES // (features + 9))
    return max(wanted, 8 * features)


def regression_bytes(nodes: int, features: int) -> int:
    """Without the kind's lines: the kept rows and the seasons' filter, and each node's records and health."""
    panel = 2**17 + 72 * (features + 9) ** 2
    each = 288 * ((features + 7) // 8) + 12 * features + 390
    return panel + 10 * (features + 9) * capacity(nodes, features) + 4096 * features + nodes * each


def diffusion_bytes(nodes: int, features: int, links: int) -> int:
    row_bytes = 64 * ((features + 7) // 8)
    return regression_bytes(nodes, features) + nodes * (6 * row_bytes + 160) + 36 * links + 8 * features * row_bytes


def pooled_bytes(nodes: int, features: int) -> int:
    row_bytes = 64 * ((features + 9) // 8)
    return regression_bytes(nodes, features) + (nodes + 16) * ((2 * features + 5) * row_bytes + 64)
