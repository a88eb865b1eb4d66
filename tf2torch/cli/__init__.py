"""The tf2torch command."""
