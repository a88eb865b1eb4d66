"""Windows: the timesteps at some offsets from an anchor in a record."""
