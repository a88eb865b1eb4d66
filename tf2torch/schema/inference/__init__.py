"""Finds what a sample of records holds, and the specs that would read it."""
