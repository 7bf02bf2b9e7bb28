"""Measurements of Stridewise. `python -m benchmarks` lists them."""
