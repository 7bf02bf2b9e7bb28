"""Compiles a whole model in a worker, and compares it with eager PyTorch."""
