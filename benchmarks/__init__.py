"""Times autograd_lite beside its peers. Run `python -m benchmarks --help`."""

import os

os.environ["AUTOGRAD_LITE_CACHE"] = ""  # so that a first call compiles, here and in each process that is started
