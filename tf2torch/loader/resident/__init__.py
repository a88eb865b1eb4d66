"""`ResidentLoader`, for data that is held whole on a device."""
