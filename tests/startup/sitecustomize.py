"""Runs first in each Python that a test starts.

Collecting garbage takes a sixth of the time that importing torch or TensorFlow does.
"""

import gc

gc.set_threshold(100_000)
