"""Works on finished batches and the containers that they are made of."""
