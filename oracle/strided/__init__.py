"""What all operations share: PyTorch's model of storages, strides, dtypes and overlapping writes."""
