"""The backend torch-inductor-cuda, and the emulation of a GPU under Inductor."""
