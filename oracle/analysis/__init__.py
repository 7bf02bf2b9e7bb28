"""Questions about a whole Case: how far it may round, and what its writes do."""
