"""The means of drawing that know no particular operation: choices, sizes, data, strides and builders."""
