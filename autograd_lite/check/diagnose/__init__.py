"""After a failure, finds which mistake was made, and where."""
