"""Everything but the comparison with peers."""
