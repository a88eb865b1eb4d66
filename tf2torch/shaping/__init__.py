"""The measuring scan, and what is planned from it: subsets, statistics, units and mixtures."""
