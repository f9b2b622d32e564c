"""From a recorded program to a schedule of kernels. The passes know the processor only through `target.py`."""
