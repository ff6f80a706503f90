"""Bridges between a message broker and a server."""
