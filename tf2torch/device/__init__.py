"""Getting batches onto the accelerator."""
