"""PyTorch's storage, view and write semantics: one function for each operation of a Case."""
