"""How to run a Case on each framework."""
