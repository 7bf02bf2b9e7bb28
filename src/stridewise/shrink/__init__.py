"""Makes a failing Case small."""
