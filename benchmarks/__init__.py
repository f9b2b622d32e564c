"""Times autograd_lite beside its peers. Run `python -m benchmarks --help`."""
