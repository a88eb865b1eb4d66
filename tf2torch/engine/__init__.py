"""A pass over the data: its position, its tasks, and the parsing of those."""
