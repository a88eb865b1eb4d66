"""All that we know of other libraries' insides, by library: private names and stack frames.

Where a wrong guess would give wrong data in silence, `python.require` checks the names first.
"""
