"""What `sensorfit watch` follows, and how it shows it."""
