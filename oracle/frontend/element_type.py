"""The type of `Tensor.dtype`, which can be used wherever a dtype of NumPy or of torch can."""

import sys
from typing import Any

from stridewise.case.dtypes import FLOATS, dtype_name, numpy_dtype


class ElementType:
    """A dtype that equals its name, NumPy's dtype and torch's, so `x.dtype == torch.float32` is true."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.dtype = numpy_dtype(name)  # with this, NumPy takes the object wherever it takes a dtype
        self.itemsize = self.dtype.itemsize
        self.kind = self.dtype.kind
        self.is_floating_point = name in FLOATS

    def __eq__(self, other: Any) -> bool:
        try:
            return dtype_name(other) == self.name
        except ValueError:
            return bool(isinstance(other, str) and self.dtype == other)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Let torch take this object as a dtype, as in `torch.zeros(3, dtype=x.dtype)`."""

        def converted(value: Any) -> Any:
            return getattr(sys.modules["torch"], value.name) if isinstance(value, cls) else value

        return function(*map(converted, args), **{k: converted(v) for k, v in (kwargs or {}).items()})

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __repr__(self) -> str:
        return self.name
