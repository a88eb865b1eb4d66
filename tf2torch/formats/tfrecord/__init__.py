"""TFRecord files, plain or compressed."""
