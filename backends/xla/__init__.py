"""The backend for PyTorch/XLA. Importing this package does not import torch_xla."""
