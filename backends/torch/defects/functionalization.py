"""Cures for the known defects of functionalization, which rewrites in-place operations as pure ones.

It is written in C++, so the cures wrap the Python method through which each traced call enters it.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple
from unittest import mock

from stridewise.backends.lazy import aten, proxy_tensor, pytree, symbols, torch
from stridewise.backends.patches import Original, Patch, wrapping
from stridewise.backends.torch.defects import expanding
from stridewise.backends.torch.defects.aot_autograd import has_gaps


class TracedCall(NamedTuple):
    """One call of a PyTorch operator during tracing, caught just before functionalization handles it."""

    mode: Any
    op: Any
    args: Any
    kwargs: dict[str, Any]
    proceed: Callable[[], Any]  # lets the mode handle the call, and returns the result

    @property
    def targets(self) -> list[Any]:
        """The tensors whose values the call overwrites, counting only those that are being traced."""
        if not self.op._schema.is_mutable or torch.Tag.inplace_view in self.op.tags:
            return []
        written = pytree.tree_leaves(self.kwargs.get("out", self.args[0]))
        return [tensor for tensor in written if hasattr(tensor, "elem")]

    def redirect(self, target: Any, substitute: Any) -> None:
        """Call the op with `substitute` in the place of its argument `target`."""
        args, kwargs = pytree.tree_map(lambda x: substitute if x is target else x, (self.args, self.kwargs))
        self.op(*args, **kwargs)


def _intercepting(cure: Callable[[TracedCall], Any]) -> Patch:
    """Make a patch under which `cure` handles each traced operator call, ahead of functionalization."""

    @wrapping("torch._subclasses.functional_tensor:FunctionalTensorMode.__torch_dispatch__")
    @functools.wraps(cure)
    def dispatch(own: Original, mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def proceed() -> Any:
            result = own(mode, op, types, args, kwargs)
            if op in (aten.detach.default, aten.view.dtype) and result is not args[0]:
                result.alias_of = args[0]  # for `_base`
            return result

        return cure(TracedCall(mode, op, args, kwargs or {}, proceed))

    return dispatch


def _views_of(tensor: Any) -> Any:
    """List the view operations that lead from a tensor's base to it, as functionalization recorded them."""
    return torch._C._functionalization.get_view_meta_sequence(tensor.elem)


def _base(tensor: Any) -> Any:
    """Return the tensor that owns a view's storage. Unlike `Tensor._base`, follow detach and dtype views."""
    base = tensor if tensor._base is None else tensor._base
    return _base(base.alias_of) if hasattr(base, "alias_of") else base


@_intercepting
def keep_gaps_between_windows(call: TracedCall) -> Any:
    """After a write through Tensor.unfold, puts back the elements that no window covers."""
    # For each unfold with gaps, this holds its operand and a mask of the elements that its windows cover.
    gapped = vars(call.mode).setdefault("gapped", {})
    crossed = [view for target in call.targets for view in _views_of(target)]
    with call.mode:
        saved = [(*gapped[view], gapped[view][0].clone()) for view in crossed if view in gapped]
    result = call.proceed()
    with call.mode:
        for x, covered, before in reversed(saved):
            x.copy_(torch.where(covered, x, before))
        if call.op is not aten.unfold.default:
            return result
        x, axis, size, step = call.args
        missed = x.shape[axis] - result.shape[axis % x.dim()] * size if x.dim() else 1 - size
        if not symbols.has_free_unbacked_symbols(missed) and not symbols.statically_known_true(missed <= 0):
            covered = torch.zeros_like(x, dtype=torch.bool)
            if size:
                ones = torch.ones_like(result, dtype=torch.float32)
                covered = aten.unfold_backward(ones, x.shape, axis, size, step) > 0
            alias = aten.alias(x)
            alias.alias_of = x  # a view that is made below autograd has no _base
            gapped[_views_of(result)[-1]] = (alias, covered)
    return result


@_intercepting
def skip_writes_to_nothing(call: TracedCall) -> Any:
    """Skips a write through the empty view that Tensor.unfold with size 0 gives of a 0-d tensor."""
    empty_windows = vars(call.mode).setdefault("empty_windows", set())
    if len(call.targets) == 1 and empty_windows.intersection(_views_of(call.targets[0])):
        return call.targets[0] if call.op._schema.returns else None
    result = call.proceed()
    if call.op is aten.unfold.default and call.args[0].dim() == 0 and call.args[2] == 0:
        empty_windows.add(_views_of(result)[-1])
    return result


@_intercepting
def write_past_expand(call: TracedCall) -> Any:
    """Redirects a write to an expanded tensor to a copy, and copies the changed elements back to its base."""
    op, args = call.op, call.args
    expanded = [target for target in call.targets if hasattr(target, "expansion")]
    if expanded:
        with call.mode:
            expanding.write_to_a_copy(expanded[0].expansion, functools.partial(call.redirect, expanded[0]))
        return expanded[0] if op._schema.returns else None
    result = call.proceed()
    if op is aten.expand.default:
        result.expansion = expanding.Expansion(args[0], result.shape)
    elif op is aten.as_strided_.default:
        vars(args[0]).pop("expansion", None)  # on a copy, its addresses would name other elements
    elif getattr(op, "is_view", False) or torch.Tag.inplace_view in getattr(op, "tags", ()):
        expanding.note_view(args[0], lambda tensor: op(tensor, *args[1:], **call.kwargs), result)
    return result


@_intercepting
def keep_repeated_addresses_alike(call: TracedCall) -> Any:
    """Makes a write to a view that overlaps itself give one value to all elements that share an address."""
    overlapping = list(filter(expanding.overlaps_itself, call.targets))
    if not overlapping or call.op is aten.copy_.default:
        return call.proceed()
    with call.mode:
        expanding.write_to_all_repeats(overlapping[0], functools.partial(call.redirect, overlapping[0]))
    return overlapping[0] if call.op._schema.returns else None


@_intercepting
def _keep_strides_of_written_base(call: TracedCall) -> Any:
    """Functionalization replaces a written tensor by a new one. This gives the new one the old strides."""
    bases = [(base, base.from_functional()) for base in map(_base, call.targets)]
    result = call.proceed()
    for base, old in bases:
        new = base.from_functional()
        if str(new.stride()) != str(old.stride()):  # as text, since comparing symbols would add a guard
            base.replace_(aten.copy(old, new))
            base.commit_update()
    return result


@_intercepting
def _put_new_value_in_old_storage(call: TracedCall) -> Any:
    """Gives an overwritten input its original offset and strides again, before as_strided can see them."""

    def put_back(base: Any) -> None:
        if hasattr(base, "old_value"):
            old = base.old_value
            place = (base.shape, base.stride(), base.storage_offset())
            bytes_held = old.untyped_storage().nbytes()
            if isinstance(bytes_held, int):
                size = bytes_held // old.element_size()
            else:  # the tracer has no value for a storage's symbolic size
                size = torch._prims_common.compute_required_storage_length(*place)
            storage = old.as_strided([size], [1], 0)
            base.replace_(storage.as_strided_scatter(base.from_functional(), *place).as_strided(*place))
            base.commit_update()

    written = list(map(_base, call.targets))
    for base in written:
        if (base.storage_offset() or has_gaps(base)) and not hasattr(base, "is_computed"):
            vars(base).setdefault("old_value", base.from_functional())
    if call.op in (aten.as_strided.default, aten.view.dtype):
        put_back(_base(call.args[0]))
        call.args[0].sync()
        _base(call.args[0]).has_strided_view = True  # which is taken anew after each later write
    result = call.proceed()
    if getattr(call.op, "_opname", "").endswith("_scatter"):  # only these results can have an offset or gaps
        result.is_computed = True
    changed = [_base(call.args[0])] if torch.Tag.inplace_view in call.op.tags else written
    for base in changed:
        is_viewed = bool(written) and hasattr(base, "has_strided_view")
        if is_viewed or (base.storage_offset() and torch._functionalize_has_metadata_mutation(base.elem)):
            put_back(base)
    return result


@contextmanager
def keep_place_of_written_base() -> Iterator[None]:
    """Keeps an in-place write from changing a traced tensor's strides, or an input's storage offset."""
    with _keep_strides_of_written_base(), _put_new_value_in_old_storage():
        yield


@_intercepting
def copy_what_cannot_be_viewed_back(call: TracedCall) -> Any:
    """When a write to a view is carried back to its base, makes a contiguous copy if `view` would fail."""

    class CopyingIfRefused(torch.utils._python_dispatch.TorchDispatchMode):  # type: ignore[misc,name-defined]
        supports_higher_order_operators = True  # a custom operator that writes is wrapped in one

        def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if getattr(op, "overloadpacket", None) is aten.view and _is_refused(op, *args):
                args = (args[0].clone(memory_format=torch.contiguous_format), *args[1:])
            return op(*args, **kwargs or {})

    views = [target for target in call.targets if _base(target) is not target]
    with CopyingIfRefused() if views else nullcontext():
        result = call.proceed()
        for view in views:
            _base(view).sync()
    return result


def _is_refused(view: Any, x: Any, *arguments: Any) -> bool:
    """Does taking this view raise an exception? The attempt is kept out of the traced graph."""
    try:
        with proxy_tensor.disable_proxy_modes_tracing():
            view(x, *arguments)
    except (ValueError, RuntimeError):
        return True
    return False


@contextmanager
def let_idle_dropout_return_its_input() -> Iterator[None]:
    """Makes a dropout that drops nothing return its input, as eager does, instead of a copy."""
    op = aten.dropout.default

    def unless_idle(decompose: Original) -> Original:
        return lambda x, p, train: decompose(x, p, train) if train and p else x

    keys = (torch._C.DispatchKey.CompositeImplicitAutograd, torch._C.DispatchKey.Autograd)
    op._dispatch_cache.clear()
    try:
        with mock.patch.dict(op.py_kernels, {key: unless_idle(op.py_kernels[key]) for key in keys}):
            yield
    finally:
        op._dispatch_cache.clear()
