"""Holds nothing. It is here so that `import nn.functional as F` leads to an error that says what to write."""


def __getattr__(name: str) -> None:
    raise AttributeError(f"nn is one flat namespace. For PyTorch's F.{name}, write nn.{name}; or `import nn as F`.")
