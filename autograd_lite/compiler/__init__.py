"""`ag.jit`. It records NumPy-level work, so it holds no derivative and no optimizer of its own.

jit.py         the cache of recordings, and when to run plain; policy.py says when a new recording pays
derivative.py  a compiled call as one node of the caller's graph
heavy.py       lets it serve a costly layer in plain code
ir.py          the program that is recorded, and then rewritten
target.py      what the passes know of the processor
frontend/      records a call (tracer, recording, loops, boxes) while it reads the lines that run (watcher, disguise),
               notes what they assume (guards, captures, libraries), and replays it (wrapper, results, returning)
passes/        program -> program: roll, and then lower and slices, both through rewrites
               program -> kernels: fuse, schedule (with layout, products, repeats), donation, partition, buffers
cpu/           kernels -> LLVM's language (emit/) -> machine code (llvm), run by threads while that pays (pacing)

To follow one program through the back end, start at `Executable` in cpu/executable.py.
"""
