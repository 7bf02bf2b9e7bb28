"""Draws and shrinks the single calls of `check` within a user's domain."""
