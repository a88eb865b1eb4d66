"""Packs: rows of one length, filled with the values of several records."""
