"""Records one call of a function, and writes the Python that checks whether the recording fits a later call."""
