"""The REST routes and websockets."""
