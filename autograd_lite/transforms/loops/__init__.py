"""`scan` and `while_loop`. Plain, each is the Python loop that it looks like, so every transform works on it.

Under `ag.jit` the loop becomes one step of the program, whatever its length:

    scan.py      the two functions, over pytrees
    form.py      what a loop is, and what it needs of a recording
    loop.py      a loop over flat lists: run pass by pass, or else tried out and handed down the layers of boxes
    layers.py    forward mode, vmap and masks: the same loop over what is inside those boxes
    reverse.py   reverse mode: one node, whose rule is another loop that runs the other way
"""
