"""Simulates rounding in eager PyTorch, by adding noise of about that size to each computed result."""

import math
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from stridewise.models.recording.memory import Tensor
from stridewise.models.recording.operators import OperatorMode, tensors_in, written_by
from stridewise.models.whole.inputs import is_inexact, is_plain, wide

# These only move, choose or make elements, so each implementation gives the same bits.
_EXACT = frozenset(
    """
    _unsafe_index _unsafe_view abs adaptive_max_pool2d adaptive_max_pool3d amax amin aminmax argmax
    argmin as_strided_scatter cat ceil channel_shuffle clamp clamp_max clamp_min clone constant_pad_nd
    diag_embed diagonal_backward diagonal_scatter embedding eye fill flip floor full full_like gather hardtanh
    im2col index index_copy index_fill index_select lift_fresh lift_fresh_copy masked_fill masked_scatter
    masked_select max max_pool2d_with_indices max_pool3d_with_indices max_unpool2d maximum min minimum neg
    new_full new_ones new_zeros nonzero ones ones_like pixel_shuffle pixel_unshuffle reflection_pad1d
    reflection_pad2d reflection_pad3d relu repeat repeat_interleave replication_pad1d replication_pad2d
    replication_pad3d resize roll round scalar_tensor scatter select_backward select_scatter set sign
    slice_backward slice_scatter sort stack take threshold threshold_backward topk tril triu trunc
    upsample_nearest1d upsample_nearest2d upsample_nearest3d where zero zeros zeros_like
    _local_scalar_dense bernoulli random unsafe_split unsafe_split_with_sizes
    """.split()  # noqa: SIM905
)
_EXACT_ON_WHOLE_NUMBERS = frozenset(("add", "sub", "rsub", "mul", "sum", "cumsum", "arange"))
_UNINITIALISED = frozenset(("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"))
# Libraries compute these to a fixed number of places after the point, however small the result is.
_ABSOLUTE_ERROR = frozenset(
    """
    _log_softmax celu cos elu erfc expm1 gelu gelu_backward log log1p log_sigmoid_forward logsumexp mish
    sigmoid silu silu_backward sin softplus
    """.split()  # noqa: SIM905
)


def _is_movable(tensor: Tensor) -> bool:
    return is_inexact(tensor) and is_plain(tensor)


def _holds_small_whole_numbers(value: Any) -> bool:
    if not isinstance(value, torch.Tensor):
        return not isinstance(value, float) or value.is_integer()
    if not value.is_floating_point():
        return not value.is_complex()
    # The first element settles most tensors.
    first = value[(0,) * value.dim()].item() if is_plain(value) else math.nan
    limit = 1 / torch.finfo(value.dtype).eps
    return first.is_integer() and bool(((value == value.round()) & (value.abs() <= limit)).all())


def _is_exact_on_scalars(name: str, operator: Any, args: Any, kwargs: Any) -> bool:
    """Tell whether a call is arithmetic on scalars that needs no rounding, as when a model computes sizes."""
    if name not in ("add", "sub", "rsub", "mul", "div") or operator._schema.is_mutable:
        return False
    if any(each.dim() or each.is_complex() for each in tensors_in(args)):
        return False
    if name == "div" and not all(map(_holds_small_whole_numbers, args)):  # it may become a product
        return False
    in_float64 = tree_map_only(torch.Tensor, torch.Tensor.double, args)
    result = operator(*args, **kwargs)
    return bool(result.dtype != torch.float64 and result.double() == operator(*in_float64, **kwargs))


def _terms(name: str, operands: list[Tensor], result: Tensor) -> int:
    """Estimate how many terms the operator adds up for one element of its result."""
    operands = list(filter(is_plain, operands))
    terms = [max(each.numel() // result.numel(), *each.shape, 1) for each in operands]
    if name == "convolution" and len(operands) > 1:
        terms.append(operands[1].numel() // len(operands[1]))
    if name == "convolution_backward" and operands:
        terms.append(operands[0].numel() // operands[0].shape[1])
    return int(max(terms, default=1))


class Jitter(OperatorMode):
    """Adds noise of about `amplitude` units in the last place to each result that could be rounded.

    With the same seed, a negative amplitude gives the opposite noise.
    """

    def __init__(self, seed: int, amplitude: float) -> None:
        super().__init__()
        self._generator = np.random.default_rng(seed)
        self._amplitude = amplitude
        # Each tensor takes a stretch of this from a random start, which costs less than drawing.
        self._noise = self._draw(1 << 16)
        self._moves = 0
        self._has_used_numpy = False

    def _draw(self, count: int) -> Tensor:
        return torch.from_numpy(self._generator.random(count, np.float32) * 2 - 1)

    def _noise_like(self, tensor: Tensor) -> Tensor:
        count, self._moves = tensor.numel(), self._moves + 1
        if 2 * count > len(self._noise):
            self._noise = self._draw(2 * count)
        start = self._moves * 7919 % (len(self._noise) - count)
        return self._noise[start : start + count].view(tensor.shape).to(tensor.device)

    def _moved(self, tensor: Tensor, terms: int = 1, absolute: bool = False) -> Tensor:
        own, values = torch.finfo(tensor.dtype), wide(tensor)
        wide_eps = torch.finfo(values.dtype).eps  # sums are kept in float32 at least
        step = (own.eps + wide_eps * (math.sqrt(terms) - 1) / 4) * values
        if absolute:
            step = step.abs() + wide_eps
        elif tensor.dtype == torch.float16:  # whose small numbers have fewer digits
            step = step.abs() + own.eps * own.tiny * (values != 0)
        moved = torch.addcmul(values, step, self._noise_like(tensor), value=self._amplitude)
        if tensor.is_complex():
            return moved
        return torch.where(values.isfinite(), moved.clamp_(own.min, own.max), values)

    def _moved_operand(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, torch.nn.Parameter) or not _is_movable(tensor):
            return tensor
        return torch.empty_like(tensor).copy_(self._moved(tensor))

    def _after_cast(self, source: Tensor, result: Tensor) -> None:
        """Add noise to the elements that a cast has rounded: a compiler may skip the cast, or round twice."""
        if _is_movable(result) and source.dtype != result.dtype:
            is_exact = wide(result) == wide(source).to(result.device)
            result.copy_(torch.where(is_exact, result, self._moved(result)))

    def _after_choosing(self, result: Any, args: Any) -> Any:
        """Add noise to 16-bit elements that hold a rounded Python float. A compiler may not round it."""
        if isinstance(result, torch.Tensor) and result.element_size() < 4 and _is_movable(result):
            for number in (each for each in args if isinstance(each, float)):
                rounded = torch.tensor(number, dtype=result.dtype, device="cpu").item()
                if rounded != number:
                    result.copy_(torch.where(result == rounded, self._moved(result), result))
        return result

    def run(self, operator: Any, args: Any, kwargs: Any) -> Any:
        name = getattr(operator, "_opname", "").removesuffix("_")
        is_opaque = getattr(operator, "namespace", "") != "aten"  # a compiler calls the same kernel
        only_places = name in ("index_put", "_index_put_impl") and not (len(args) > 3 and args[3])
        if name == "lift_fresh" and self._has_used_numpy and _is_movable(args[0]):
            return self._moved(args[0], args[0].numel()).to(args[0].dtype)  # NumPy may have computed it
        if is_opaque or operator.is_view or torch.Tag.inplace_view in operator.tags:
            return operator(*args, **kwargs)
        if only_places or (name in _EXACT and "reduce" not in operator._overloadname):
            return self._after_choosing(operator(*args, **kwargs), args)
        if name in ("_to_copy", "copy"):
            result = operator(*args, **kwargs)
            self._after_cast(args[1] if name == "copy" else args[0], result)
            return result
        if name in _UNINITIALISED:
            result = operator(*args, **kwargs)
            if is_plain(result):  # two runs fill it differently, so whatever depends on it flips
                is_first = self._amplitude > 0
                result.fill_((math.nan if is_first else 1) if _is_movable(result) else is_first)
            return result
        if _is_exact_on_scalars(name, operator, args, kwargs):
            return operator(*args, **kwargs)
        return self._computed(name, operator, args, kwargs)

    def _computed(self, name: str, operator: Any, args: Any, kwargs: Any) -> Any:
        written = written_by(operator, args, kwargs)
        may_be_exact = name in _EXACT_ON_WHOLE_NUMBERS and all(map(_holds_small_whole_numbers, args))
        adds_up = torch.Tag.pointwise not in operator.tags and not name.startswith("_foreach")
        if adds_up and not may_be_exact:
            # Where terms cancel, the error of a sum follows from the terms, and not from the result.
            kept = set(map(id, written))
            args = tree_map_only(torch.Tensor, lambda x: x if id(x) in kept else self._moved_operand(x), args)
        result = operator(*args, **kwargs)
        operands = tensors_in(args)
        for tensor in {id(each): each for each in (*tensors_in(result), *written)}.values():
            if _is_movable(tensor) and not (may_be_exact and _holds_small_whole_numbers(tensor)):
                terms = _terms(name, operands, tensor) if adds_up else 1
                tensor.data.copy_(self._moved(tensor, terms, name in _ABSOLUTE_ERROR))
        return result

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Add rounding noise to the results of the torch operators that run within the block."""
        to_numpy = torch.Tensor.numpy

        def noting_numpy(tensor: Tensor, **options: Any) -> Any:
            self._has_used_numpy = True
            return to_numpy(tensor, **options)

        with ExitStack() as undo:
            # Torch's transformer layers have a fused path, which compilers do not take. Both count as right.
            undo.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
            torch.backends.mha.set_fastpath_enabled(False)
            # Once compiled, torch's optimizers compute their step sizes in float32 tensors.
            for name, module in list(sys.modules.items()):
                if name.startswith("torch.optim.") and hasattr(module, "_get_value"):
                    undo.enter_context(mock.patch.object(module, "_get_value", lambda step: step))
            with mock.patch.object(torch.Tensor, "numpy", noting_numpy), self:
                yield
