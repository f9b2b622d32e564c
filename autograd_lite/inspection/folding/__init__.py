"""Keeps the picture of a large graph readable, by drawing groups of ops as single boxes, called *folds*.

A scalar network has thousands of ops, but can be drawn as a few layers, each of which opens into neurons, each of which
opens into ops. parts.py defines a fold. frames.py, loops.py and patterns.py find the groups, tree.py nests them, and
view.py chooses which to open.
"""
