"""The `Source` behind each kind of dataset, but for a mixture's, which is in `shaping`."""
