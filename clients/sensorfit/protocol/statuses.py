"""Which of the nodes' statuses call for a person."""

CALM = ("ok", "unlabelled", "warming", "restarted", "changed")
"""A node that has one of these is well, or will be once it has learnt more."""


def needs_attention(status: str) -> bool:
    return status not in CALM
