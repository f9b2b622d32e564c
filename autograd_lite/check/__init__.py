"""Checks gradients against finite differences, and names the likely mistake."""
