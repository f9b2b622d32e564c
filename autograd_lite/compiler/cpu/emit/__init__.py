"""Writes LLVM's assembly language for a schedule. Nothing outside this package knows that language."""
