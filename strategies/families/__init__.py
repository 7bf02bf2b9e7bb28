"""The functions that draw a complete Case for each of the suite's properties."""
