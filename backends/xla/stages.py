"""Finds the stage of torch_xla or XLA at which a Case goes wrong."""

import os
import tempfile
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from stridewise.backends.lazy import pytree, torch
from stridewise.backends.patches import Original, Trial, wrapping
from stridewise.backends.torch.overriding import NamedArguments, overriding

# HLO passes that only optimise, so that a program still compiles without them.
_OPTIONAL_PASSES = (
    "algsimp",
    "fusion",
    "constant_folding",
    "cse",
    "reshape-mover",
    "transpose-folding",
    "gather_simplifier",
    "zero_sized_hlo_elimination",
)


def _without_xla() -> AbstractContextManager[object]:
    return mock.patch.multiple("torch_xla", device=lambda: "cpu", sync=lambda: None)


@overriding("XLA", "_propagate_xla_data")
def _without_donation(own: Original, call: NamedArguments) -> None:
    """Keep torch_xla from reusing a tensor's old device memory for its new value after an in-place write."""


@contextmanager
def _on_the_cpu(chosen: Callable[[str], bool]) -> Iterator[None]:
    """Within the block, run each PyTorch operator for which `chosen(name)` is true on the CPU, not on XLA."""

    class MovingToCpu(torch.utils._python_dispatch.TorchDispatchMode):  # type: ignore[misc,name-defined]
        def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            keywords = kwargs or {}
            on_xla = [x for x in pytree.tree_leaves(args) if isinstance(x, torch.Tensor) and x.is_xla]
            if not on_xla:
                result = op(*args, **keywords)
                # torch_xla leaves a new tensor without its functional wrapper while a mode handles the op.
                is_new = isinstance(result, torch.Tensor) and result.is_xla
                return torch._to_functional_tensor(result) if is_new else result
            only_computes = op._schema.returns and not op._schema.is_mutable and "device" not in keywords
            moves = only_computes and not op.is_view and chosen(str(op.overloadpacket))
            if not moves or op.namespace != "aten":
                return op(*args, **keywords)
            args, keywords = pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, (args, keywords))
            results = op(*args, **keywords)
            return pytree.tree_map_only(torch.Tensor, lambda result: result.to(on_xla[0].device), results)

    # torch_xla lowers the max pools above the dispatcher, where the mode does not see them as ATen ops.
    @wrapping(*(f"torch:max_pool{rank}d" for rank in (1, 2, 3)))
    def max_pools(pool: Original, x: Any, *window: Any, **options: Any) -> Any:
        source = x.cpu() if x.is_xla and chosen(f"aten.{pool.__name__}") else x
        return pool(source, *window, **options).to(x.device)

    with MovingToCpu(), max_pools():
        yield


def _note_in(log: Path, op: str) -> bool:
    """Append an op's name to the file `log`. Return True, which tells the caller to run the op on the CPU."""
    with log.open("a") as file:
        print(op, file=file)
    return True


def _first_needed(names: Sequence[str], passes_without: Callable[[Sequence[str]], bool]) -> str:
    """Return the last name of the shortest prefix of `names` for which `passes_without(prefix)` is true."""
    return names[bisect_left(range(1, len(names)), True, key=lambda count: passes_without(names[:count]))]


def locate(passes: Trial) -> str | None:
    """Name the stage of torch_xla or XLA that makes a Case fail, by rerunning it with stages left out.

    "torch_xla's lowering of" an op means its translation to XLA, or any later step that cannot be left out.
    """

    def passes_without_hlo_passes(names: Sequence[str]) -> bool:
        flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_disable_hlo_passes={','.join(names)}"
        return passes(environ={"XLA_FLAGS": flags.strip()})

    def passes_without_lowering(ops: Sequence[str]) -> bool:
        return passes(partial(_on_the_cpu, ops.__contains__))

    if not passes(_without_xla):  # PyTorch itself fails
        return None
    if passes(_without_donation):
        return "torch_xla's donation of buffers"
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "ops")
        log.touch()
        kernels_are_at_fault = passes(partial(_on_the_cpu, partial(_note_in, log)))
        ops = list(dict.fromkeys(log.read_text().split()))
    # torch_xla's own ops, in the namespace xla, have no CPU kernel to clear them.
    if not kernels_are_at_fault and all(op.startswith("aten.") for op in ops):
        return "functionalization"
    if passes_without_hlo_passes(_OPTIONAL_PASSES):
        return f"XLA's pass {_first_needed(_OPTIONAL_PASSES, passes_without_hlo_passes)}"
    if kernels_are_at_fault and ops:
        return f"torch_xla's lowering of {_first_needed(ops, passes_without_lowering)}"
    return None
