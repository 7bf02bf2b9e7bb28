"""Emulators that run GPU code on the CPU and check what it does. They know nothing of any framework."""
