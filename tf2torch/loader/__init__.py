"""`Loader` and `ResidentLoader`: what hands a source's batches to a training loop."""
