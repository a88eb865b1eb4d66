"""`tf2torch inspect`."""
