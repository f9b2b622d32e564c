"""`ag.jit`. It records NumPy-level work, so it holds no derivative and no optimizer of its own.

jit.py      the cache of recordings, and when to run plain
ir.py       the program that is recorded, and then rewritten
target.py   what the passes know of the processor
frontend/   records a call (tracer, recording) while it reads the lines that run (watcher, disguise),
            notes what they assume (guards, captures, libraries), and replays the call (wrapper)
passes/     program -> program: lower and slices, both through rewrites
            program -> kernels: fuse, then schedule (with layout and products), donation, partition, buffers, reroll
cpu/        kernels -> LLVM's language (emit/) -> machine code (llvm), run by threads while that pays (pacing)

To follow one program through the back end, start at `Executable` in cpu/executable.py.
"""
