"""Which share of the data this process reads, and whether the other processes agree."""
