"""Draws and shrinks the one-step Cases of `check` within a user's domain."""
