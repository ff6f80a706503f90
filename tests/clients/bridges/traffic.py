"""Messages whose fate can be counted on the server."""

LMS = {"kind": "diffusion", "features": ["pm"], "shared": "all", "step_size": 0.01, "combination": "none"}


def numbered(first, stop):
    """Each message is a node of its own, so the server's counts by node show exactly what was lost or doubled."""
    return [(f"air/{number}", {"pm": 1, "d": 2}) for number in range(first, stop)]


def counts(server, network):
    nodes = server.http.post(f"/v1/networks/{network}/flush?fields=samples").json()["nodes"]
    return {int(node): estimate["samples"] for node, estimate in nodes.items()}
