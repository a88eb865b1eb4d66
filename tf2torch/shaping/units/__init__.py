"""Each kind of unit has a file or a folder here, which implements `engine.unit_protocols`."""
