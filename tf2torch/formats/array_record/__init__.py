"""ArrayRecord files, which `tfds.data_source` prepares, read through the array-record package."""
