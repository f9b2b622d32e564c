"""`ag.jit`. It records NumPy-level work, so it holds no derivative and no optimizer of its own.

jit.py          the cache of recordings, and when to run plain
guards.py       what a recording assumes about the world outside the function (outside.py: the objects there)
tracing.py      one recorded call (traced.py: the array that records; program.py: what it records)
simplify.py     rewrites ops into the few of forms.py, through building.py
slices.py       computes only the slices that are used
fuse.py         groups steps into loops
schedule.py     makes kernels.py's kernels of them, with placement.py, memory.py and products.py
delivery.py     puts results where they belong
sharing.py      cuts large kernels into pieces for threads.py, which pacing.py turns on and off
reroll.py       rolls long scalar programs back into loops
emit/           writes LLVM's language, which machine_code.py compiles
executable.py   runs the stages from simplify.py on, and then the code
replay.py       the Python that checks the guards, calls that code and stores its results
"""
