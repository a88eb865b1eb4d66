"""`to_tfds`: from a source, through the features that its values need, to a folder."""
