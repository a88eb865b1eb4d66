"""Writes TFRecord files."""
