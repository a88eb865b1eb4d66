"""Datasets: a plan run over files with a schema."""
