"""Facts about this process."""
