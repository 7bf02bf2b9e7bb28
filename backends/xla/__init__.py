"""PyTorch/XLA. Importing this package does not import it."""
