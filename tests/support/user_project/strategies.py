"""The user's own module, whose name Stridewise must leave alone."""

OWNER = "user"
