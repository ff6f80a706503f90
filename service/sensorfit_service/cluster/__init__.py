"""Several servers on one NATS: who runs which network, and how a request gets there. Needs the `cluster` extra."""
