"""Turns plain data into pictures and tables. Knows no Value."""
