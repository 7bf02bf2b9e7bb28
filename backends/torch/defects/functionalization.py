"""Patches that repair functionalization's known defects, and conditions for which Cases can meet them.

Its core is C++, so the patches wrap the Python dispatch that calls it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest import mock

from stridewise.backends.patches import wrapping
from stridewise.backends.predicates import history
from stridewise.backends.torch.defects.aot_autograd import has_gaps, has_shared_inputs
from stridewise.backends.torch.defects.expanding import (
    Expansion,
    note_view,
    overlaps_itself,
    write_to_a_copy,
    write_to_all_repeats,
)
from stridewise.case import Case
from stridewise.case.compound_steps import written_names

Original = Callable[..., Any]
_DISPATCH = "torch._subclasses.functional_tensor:FunctionalTensorMode.__torch_dispatch__"


def _targets(op: Any, args: Any, kwargs: Any) -> list[Any]:
    """Return the tensors that this call of an ATen op overwrites, if functionalization has wrapped them."""
    import torch

    if not op._schema.is_mutable or torch.Tag.inplace_view in op.tags:
        return []
    written = (kwargs or {}).get("out", args[0])
    return [tensor for tensor in torch.utils._pytree.tree_leaves(written) if hasattr(tensor, "elem")]


def _redirected(target: Any, op: Any, args: Any, kwargs: Any) -> Callable[[Any], None]:
    """Return a function that calls `op` with these arguments, but with its own argument as `target`."""
    from torch.utils._pytree import tree_map

    def call(substitute: Any) -> None:
        operands, keywords = tree_map(lambda x: substitute if x is target else x, (args, kwargs or {}))
        op(*operands, **keywords)

    return call


def _base(tensor: Any) -> Any:
    """Return the tensor that owns a view's storage. Unlike `Tensor._base`, follow detach and dtype views."""
    base = tensor if tensor._base is None else tensor._base
    return _base(base.alias_of) if hasattr(base, "alias_of") else base


def _dispatch_noting_bases(dispatch: Original, mode: Any, op: Any, types: Any, args: Any, kwargs: Any) -> Any:
    import torch

    result = dispatch(mode, op, types, args, kwargs)
    if op in (torch.ops.aten.detach.default, torch.ops.aten.view.dtype) and result is not args[0]:
        result.alias_of = args[0]
    return result


@wrapping(_DISPATCH)
def keep_gaps_between_windows(
    dispatch: Original, mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    """After a write through Tensor.unfold, puts back the elements that no window covers."""
    import torch
    from torch._C._functionalization import get_view_meta_sequence as views_of
    from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols, statically_known_true

    gapped = vars(mode).setdefault("gapped", {})  # for each unfold with gaps: its operand, and what it covers
    crossed = [view for target in _targets(op, args, kwargs) for view in views_of(target.elem)]
    with mode:
        saved = [(*gapped[view], gapped[view][0].clone()) for view in crossed if view in gapped]
    result = dispatch(mode, op, types, args, kwargs)
    with mode:
        for x, covered, before in reversed(saved):
            x.copy_(torch.where(covered, x, before))
        if op is torch.ops.aten.unfold.default:
            x, axis, size, step = args
            missed = x.shape[axis] - result.shape[axis % x.dim()] * size if x.dim() else 1 - size
            if not has_free_unbacked_symbols(missed) and not statically_known_true(missed <= 0):
                covered = torch.zeros_like(x, dtype=torch.bool)
                if size:
                    ones = torch.ones_like(result, dtype=torch.float32)
                    covered = torch.ops.aten.unfold_backward(ones, x.shape, axis, size, step) > 0
                alias = torch.ops.aten.alias(x)
                alias.alias_of = x  # a view that is made below autograd has no _base
                gapped[views_of(result.elem)[-1]] = (alias, covered)
    return result


@wrapping(_DISPATCH)
def skip_writes_to_nothing(
    dispatch: Original, mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    """Skips a write through the empty view that Tensor.unfold with size 0 gives of a 0-d tensor."""
    import torch
    from torch._C._functionalization import get_view_meta_sequence as views_of

    empty_windows = vars(mode).setdefault("empty_windows", set())
    targets = _targets(op, args, kwargs)
    if len(targets) == 1 and empty_windows.intersection(views_of(targets[0].elem)):
        return targets[0] if op._schema.returns else None
    result = dispatch(mode, op, types, args, kwargs)
    if op is torch.ops.aten.unfold.default and args[0].dim() == 0 and args[2] == 0:
        empty_windows.add(views_of(result.elem)[-1])
    return result


@wrapping(_DISPATCH)
def write_past_expand(
    dispatch: Original, mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    """Redirects a write to an expanded tensor to a copy, and copies the changed elements back to its base."""
    import torch

    def step(tensor: Any) -> Any:
        return op(tensor, *args[1:], **kwargs or {})

    if expanded := [target for target in _targets(op, args, kwargs) if hasattr(target, "expansion")]:
        with mode:
            write_to_a_copy(expanded[0].expansion, _redirected(expanded[0], op, args, kwargs))
        return expanded[0] if op._schema.returns else None
    result = dispatch(mode, op, types, args, kwargs)
    if op is torch.ops.aten.expand.default:
        result.expansion = Expansion(args[0], result.shape)
    elif op is torch.ops.aten.as_strided_.default:
        vars(args[0]).pop("expansion", None)  # on a copy, its addresses would name other elements
    elif getattr(op, "is_view", False) or torch.Tag.inplace_view in getattr(op, "tags", ()):
        note_view(args[0], step, result)
    return result


@wrapping(_DISPATCH)
def keep_repeated_addresses_alike(
    dispatch: Original, mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    """Makes a write to a view that overlaps itself give one value to all elements that share an address."""
    import torch

    overlapping = list(filter(overlaps_itself, _targets(op, args, kwargs)))
    if not overlapping or op is torch.ops.aten.copy_.default:
        return dispatch(mode, op, types, args, kwargs)
    with mode:
        write_to_all_repeats(overlapping[0], _redirected(overlapping[0], op, args, kwargs))
    return overlapping[0] if op._schema.returns else None


@wrapping(_DISPATCH)
def _keep_strides_of_written_base(
    dispatch: Original, mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    """After functionalization has replaced a written tensor by a new one, gives that the old strides."""
    import torch

    bases = [(base, base.from_functional()) for base in map(_base, _targets(op, args, kwargs))]
    result = _dispatch_noting_bases(dispatch, mode, op, types, args, kwargs)
    for base, old in bases:
        new = base.from_functional()
        if str(new.stride()) != str(old.stride()):  # as text, since comparing symbols would add a guard
            base.replace_(torch.ops.aten.copy(old, new))
            base.commit_update()
    return result


@wrapping(_DISPATCH)
def _put_new_value_in_old_storage(
    dispatch: Original, mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    """Gives a written input its old offset and strides back, before a step that depends on them."""
    import torch

    def put_back(base: Any) -> None:
        if (old := getattr(base, "old_value", None)) is not None:
            place = (base.shape, base.stride(), base.storage_offset())
            if isinstance(bytes_held := old.untyped_storage().nbytes(), int):
                size = bytes_held // old.element_size()
            else:  # the tracer has no value for a storage's symbolic size
                size = torch._prims_common.compute_required_storage_length(*place)
            storage = old.as_strided([size], [1], 0)
            base.replace_(storage.as_strided_scatter(base.from_functional(), *place).as_strided(*place))
            base.commit_update()

    written = list(map(_base, _targets(op, args, kwargs)))
    for base in written:
        if (base.storage_offset() or has_gaps(base)) and not hasattr(base, "is_computed"):
            vars(base).setdefault("old_value", base.from_functional())
    if op in (torch.ops.aten.as_strided.default, torch.ops.aten.view.dtype):
        put_back(_base(args[0]))
        args[0].sync()
        _base(args[0]).has_strided_view = True  # which is taken anew after each later write
    result = _dispatch_noting_bases(dispatch, mode, op, types, args, kwargs)
    if getattr(op, "_opname", "").endswith("_scatter"):  # only these results can have an offset or gaps
        result.is_computed = True
    for base in [_base(args[0])] if torch.Tag.inplace_view in op.tags else written:
        is_viewed = bool(written) and hasattr(base, "has_strided_view")
        if is_viewed or (base.storage_offset() and torch._functionalize_has_metadata_mutation(base.elem)):
            put_back(base)
    return result


@contextmanager
def keep_place_of_written_base() -> Iterator[None]:
    """Makes a tensor keep its strides after a write, and an input its storage offset too."""
    with _keep_strides_of_written_base(), _put_new_value_in_old_storage():
        yield


@wrapping(_DISPATCH)
def copy_what_cannot_be_viewed_back(
    dispatch: Original, mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    """Updates a view's base right after a write, and copies first where `view` would reject the strides."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    class CopyingIfRefused(TorchDispatchMode):  # type: ignore[misc]
        supports_higher_order_operators = True  # a custom operator that writes is wrapped in one

        def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if getattr(op, "overloadpacket", None) is torch.ops.aten.view and _is_refused(op, *args):
                args = (args[0].clone(memory_format=torch.contiguous_format), *args[1:])
            return op(*args, **kwargs or {})

    views = [target for target in _targets(op, args, kwargs) if _base(target) is not target]
    with CopyingIfRefused() if views else nullcontext():
        result = _dispatch_noting_bases(dispatch, mode, op, types, args, kwargs)
        for view in views:
            _base(view).sync()
    return result


def _is_refused(view: Any, x: Any, *arguments: Any) -> bool:
    """Does taking this view raise an exception? The attempt is kept out of the traced graph."""
    from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

    try:
        with disable_proxy_modes_tracing():
            view(x, *arguments)
    except (ValueError, RuntimeError):
        return True
    return False


@contextmanager
def let_idle_dropout_return_its_input() -> Iterator[None]:
    """Makes a dropout that drops nothing return its input, as eager does, instead of a copy."""
    import torch

    op = torch.ops.aten.dropout.default

    def unless_idle(decompose: Original) -> Original:
        return lambda x, p, train: decompose(x, p, train) if train and p else x

    keys = (torch._C.DispatchKey.CompositeImplicitAutograd, torch._C.DispatchKey.Autograd)
    op._dispatch_cache.clear()
    try:
        with mock.patch.dict(op.py_kernels, {key: unless_idle(op.py_kernels[key]) for key in keys}):
            yield
    finally:
        op._dispatch_cache.clear()


def uses_as_strided(case: Case) -> bool:
    """May the Case's traced graph call as_strided? It also does for resize_ and inputs that share storage."""
    calls_it = any(step.op in ("as_strided", "as_strided_", "resize_") for step in case.steps)
    return calls_it or has_shared_inputs(case)


def may_cut_by_as_strided(case: Case) -> bool:
    """May the Case's traced graph call as_strided, or does some input cover only a part of its buffer?"""
    return uses_as_strided(case) or not all(view.covers(case.buffers[view.buffer]) for view in case.inputs)


def writes_through_a_reshaped_view(case: Case) -> bool:
    """Does the Case write to an input, or to a storage that it has reshaped with `view` or the like?"""
    reshaped = set()
    for event in history(case):
        if event.step.op in ("view", "view_dtype", "reshape", "flatten", "unflatten", "resize_"):
            reshaped.add(event.input.storage)
        targets = [event.operands[name].storage for name in written_names(event.step)]
        if targets and (event.on_input or not reshaped.isdisjoint(targets)):
            return True
    return False


def has_windows_longer_than_their_step(case: Case) -> bool:
    return any(step.op == "tensor_unfold" and step["size"] > step["step"] for step in case.steps)


def has_an_empty_window(case: Case) -> bool:
    """Does the Case call Tensor.unfold with size 0 on a 0-d tensor?"""
    unfolds = (event for event in history(case) if event.step.op == "tensor_unfold")
    return any(event.step["size"] == 0 and not event.input.shape for event in unfolds)
