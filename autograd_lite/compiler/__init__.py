"""`ag.jit`. It records NumPy-level work, so it holds no derivative and no optimizer of its own.

jit.py        the cache of recordings, and when to run plain
guards.py     what a recording assumes about the world outside the function
outside.py    the kinds of object that the guards meet there
traced.py     the array that records what is done with it
tracing.py    one recorded call: its inputs, the Values that it touched, its results
program.py    the recorded program
simplify.py   drops repeated and unused work; rewrites ops into the few that have kernels
schedule.py   fuses loops and gives each result a place in memory
emit/         writes LLVM's language
executable.py makes machine code, and runs it
replay.py     the Python that checks the guards, calls that code and stores its results
"""
