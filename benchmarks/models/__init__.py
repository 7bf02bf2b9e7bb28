"""How well `check_model` and `trace_model` do on real models."""
