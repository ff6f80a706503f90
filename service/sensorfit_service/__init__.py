"""The sensorfit server."""
