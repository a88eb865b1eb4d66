"""Which records form which batch: arithmetic, with no I/O."""
