"""Optimizers, schedules of the learning rate, and gradient clipping."""
