"""The layers, and the functions that they are made of."""
