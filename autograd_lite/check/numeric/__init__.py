"""Measures slopes by finite differences, and compares the given gradient with them."""
