"""The limits that both sides of the protocol know."""

MAX_NODES = 1_000_000
MAX_LINKS = 5_000_000
MAX_FEATURES = 1024
MAX_NAME_LENGTH = 256
MAX_MESSAGE_BYTES = 16 * 2**20
MAX_MESSAGE_SAMPLES = 1_000_000
MAX_MESSAGE_REFERENCES = 100_000
MAX_MESSAGE_VALUES = MAX_MESSAGE_BYTES // 2
"""Values in a message's columns. Real samples cannot reach it; empty ones, padded to a wide network, could."""

NAME_PATTERN = r"^[^\x00]+$"
"""A zero byte ends a name in a frame."""

NETWORK_NAME = r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$"
"""A network's name needs no quoting in a path, a file name or a label."""
NETWORK_NAME_RULE = (
    "a network's name is up to 128 letters, digits, '_', '-' and '.', and starts with neither '-' nor '.'"
)
