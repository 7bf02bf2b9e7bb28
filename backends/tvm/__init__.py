"""TVM backends. Importing this package does not import TVM."""
