"""How fast the suite, `check` and the oracle are."""
