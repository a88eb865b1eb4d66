"""The only code that imports TensorFlow, and only when it is called."""
