"""Sound and video: files that hold a sequence of steps, of which any can be decoded."""
