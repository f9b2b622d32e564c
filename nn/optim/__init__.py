"""Optimizers, schedules of the learning rate, and gradient clipping."""


def __getattr__(name: str) -> None:
    raise AttributeError(f"nn is one flat namespace. For PyTorch's optim.{name}, write nn.{name}.")
