"""How far the CUDA emulator can stand in for a GPU."""
