"""Every command of `sensorfit`."""
