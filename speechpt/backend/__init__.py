"""Devices and ranks. Only the `xla*.py` files import torch_xla, and only when XLA was asked for."""
