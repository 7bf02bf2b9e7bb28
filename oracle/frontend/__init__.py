"""oracle.Tensor and the oracle's functions, which are called as PyTorch's are, and can be traced."""
