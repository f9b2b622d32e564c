"""From a schedule of kernels to machine code, and the threads that run it."""
