"""Pure functions on NumPy arrays: windows, convolutions, pools and layouts."""
