"""The code that draws each operation, and adapts its arguments to smaller tensors.

A drawer is a function `(build, source)` that draws valid arguments for an operation on the tensor `source`,
adds the step to the program in `build`, and returns the result. The suite strings drawers together into
programs. `check` calls one drawer with a `CallBuilder`, which allows only one step, in the user's domain.
"""

# Importing a file enters its operations in `tables`.
from stridewise.strategies.ops import (  # noqa: F401
    convolutions,
    copies,
    elementwise,
    indexing,
    joins,
    layouts,
    masks,
    pads,
    views,
    windows,
    writes,
)
