"""The torch-like front end: Tensor, and tracing a function into a Case."""
