"""From files to a GPU, and through real models."""
