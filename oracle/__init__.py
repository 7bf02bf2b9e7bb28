"""What is right, in NumPy."""
