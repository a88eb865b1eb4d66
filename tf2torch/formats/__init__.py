"""Record formats. Each has a folder with a `Store`, which `dispatch` chooses."""
