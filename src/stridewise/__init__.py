"""Reference semantics and a property suite for strided tensor operations."""
