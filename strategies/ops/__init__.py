"""How each operation is drawn, simplified and scaled. Each operation has its home in one of these files.

A drawer is a function `(build, source)` that draws valid arguments for an operation, adds the step to the
program, and returns the result. The suite strings drawers together into programs. `check` calls one of
them on a `CallBuilder`, which keeps it to a single call within the user's domain.
"""

# Importing a file enters its operations in `tables`.
from stridewise.strategies.ops import (  # noqa: F401
    convolutions,
    copies,
    creation,
    elementwise,
    indexing,
    joins,
    layouts,
    masks,
    neighbours,
    pads,
    views,
    windows,
    writes,
)
