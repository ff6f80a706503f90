"""Seeded sensor networks whose truth is known, in NumPy alone."""
