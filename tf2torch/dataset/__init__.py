"""The public datasets, and the pipeline that runs them."""
