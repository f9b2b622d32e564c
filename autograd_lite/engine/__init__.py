"""Value, its graph and the backward pass. Start with value.py, then read backward.py."""
