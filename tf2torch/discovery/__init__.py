"""From the user's `paths` to a checked list of files."""
