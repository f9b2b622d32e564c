"""What is timed. Each engine is imported inside its builder, so that no process loads two."""
