"""Feature specs, inference and decoding."""
