"""How many records a TFRecord file has, and where they start."""
