"""Tools for drawing Cases that serve every operation: random choices, sizes, data, strides and builders."""
