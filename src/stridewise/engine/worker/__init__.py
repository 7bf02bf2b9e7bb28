"""Runs Cases on a backend, usually in another process, so that a crash or a hang costs only one Case."""
