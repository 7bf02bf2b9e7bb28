"""Records a program's steps in a graph as they run, and then computes the gradients of its inputs.

Each number that the program reads or computes is a node of the graph, and has an integer id. Beside each
storage lies a second one, its shadow, which holds the id of each element. A step that only moves elements
moves their ids likewise, so views, copies and writes need no derivative of their own. Where PyTorch's eager
autograd would refuse, or would not give the true derivative, UndefinedBehavior is raised.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stridewise.case.arguments import Role
from stridewise.case.dtypes import FLOATS, Array, largest_exact_integer, numpy_dtype
from stridewise.case.operations import OPERATIONS, Kind, Operation, Trait
from stridewise.case.strides import Sizes
from stridewise.oracle.gradients import exactness
from stridewise.oracle.limits import charge
from stridewise.oracle.ops.dispatch import chosen_by_index, dispatch, gradient_of
from stridewise.oracle.ops.gradient import Arguments, check_upstream, require_gradient
from stridewise.oracle.strided import overlap
from stridewise.oracle.strided.storage import Storage, Strided, as_float64, tensors_in

_CONSTANT = 0  # the node of every number that depends on no input
# A function from the gradient of a step's result to that of each operand. It applies its second argument
# to each derivative: np.asarray for the true gradients, or np.abs for an upper limit on them.
_Pull = Callable[[Array, Callable[[Array], Array]], Sequence[Array]]
_NOT_MODELLED = (Trait.REINTERPRETS, Trait.OPAQUE, Trait.OUT, Trait.FOR_EACH)
_SOURCES = ("value", "values", "src", "source")  # what the indexed writes call their source


def _tensors(arguments: Arguments, names: Sequence[str]) -> list[Strided]:
    return tensors_in(map(arguments.get, names))


def _indexed_source(operation: Operation, arguments: Arguments) -> Strided | None:
    """Return the tensor `v` of a step like `x[i] = v` or `x.index_add_(0, i, v)`, or None if it has none."""
    sources = _tensors(arguments, _SOURCES) if operation.has(Trait.INDEXED, Trait.ALONG_AXIS) else []
    return sources[0] if sources else None


class Tape:
    """Runs a program's steps as autograd does, recording how each element depends on earlier elements."""

    def __init__(self) -> None:
        self._node_count = _CONSTANT + 1
        self._links: list[tuple[Array, Sequence[Array], _Pull]] = []  # the nodes of results and of operands
        self._nodes: dict[Storage, Storage] = {}  # in float64, since every operation takes that
        self._tracked: set[Storage] = set()  # their tensors require a gradient
        self._frozen: dict[Storage, str] = {}  # why autograd would refuse a write to it
        # Views that were made before their storage needed a gradient. Autograd takes them for leaves, except
        # the one through which the storage was then written.
        self._stale_views: set[Strided] = set()
        self._leaves: list[tuple[Array, str]] = []
        self._largest = largest_exact_integer("float64")
        self._refinement = 1.0  # each gradient is a multiple of 1 / this, if the upstream one holds integers

    def _shadow(self, tensor: Strided) -> Strided:
        if tensor.storage not in self._nodes:
            nodes = np.full(tensor.capacity, _CONSTANT, np.float64)
            self._nodes[tensor.storage] = Storage(nodes.view(np.uint8))
        return Strided(self._nodes[tensor.storage], "float64", tensor.offset, *tensor.geometry)

    def _nodes_of(self, tensor: Strided) -> Array:
        return self._shadow(tensor).array.astype(np.int64)

    def _new_nodes(self, shape: Sizes) -> Array:
        charge(math.prod(shape))
        first, self._node_count = self._node_count, self._node_count + math.prod(shape)
        return np.arange(first, self._node_count).reshape(shape)

    def _link_elements(self, results: Array, operand: Strided, factor: Array | float) -> None:
        """Record that d(result)/d(operand) is `factor`, element by element. `results` holds element ids."""

        def pull(gradient: Array, through: Callable[[Array], Array]) -> list[Array]:
            # A factor may be NaN, which matters only where a gradient arrives.
            return [np.where(gradient == 0, 0, gradient * through(np.asarray(factor, np.float64)))]

        self._links.append((results, [np.broadcast_to(self._nodes_of(operand), results.shape)], pull))

    def _track(self, tensor: Strided, nodes: Array) -> None:
        if tensor.dtype not in FLOATS:
            return
        self._shadow(tensor).array[...] = nodes
        self._tracked.add(tensor.storage)
        self._largest = min(self._largest, largest_exact_integer(tensor.dtype))
        is_exact = exactness.are_exact(as_float64(tensor), largest_exact_integer(tensor.dtype))
        require_gradient(is_exact, "its data are not exact")

    def watch(self, input: Strided, *, written: bool) -> None:
        """Mark `input` as a tensor whose gradient is wanted. `written` says that the program may write to it.

        If several written inputs share an element, only the one marked last gets that element's gradient.
        """
        require_gradient(not overlap.repeats_an_address(input), "an input holds an address twice")
        if not written:  # it is a leaf, which shares no history with other tensors on its storage
            input.storage = Storage(input.storage.data)
        self._leaves.append((self._new_nodes(input.shape), input.dtype))
        self._track(input, self._leaves[-1][0])

    def _check(self, operation: Operation, arguments: Arguments) -> None:
        """Raise UndefinedBehavior unless both the oracle and autograd can give the step's true gradient."""
        op, input = operation.name, arguments["input"]
        gradient = gradient_of(operation)
        accumulates = exactness.accumulates(op, arguments)
        known = gradient.partials or gradient.backward or accumulates or not exactness.computes(op, arguments)
        moves_in_storage = operation.kind is Kind.METADATA and operation.has(Trait.SEES_STORAGE)
        is_modelled = known and not moves_in_storage and not operation.has(*_NOT_MODELLED)
        require_gradient(is_modelled, f"the gradient of {op} is not modelled")
        gradient.check(arguments)
        if operation.in_place:
            repeats = overlap.repeats_an_address(input)
            require_gradient(not repeats, f"the input of {op} holds an address twice")
        elif "src" in arguments:
            require_gradient(input.dtype in FLOATS, f"autograd refuses a {op} into {input.dtype}")
        if source := _indexed_source(operation, arguments):
            if operation.has(Trait.ALONG_AXIS) and not input.rank:
                selects_once = arguments["index"].count == 1
                require_gradient(selects_once, "the gradient selects only once from a 0-d tensor")
            chosen = chosen_by_index(operation, arguments, np.arange(input.count).reshape(input.shape))
            repeats = overlap.repeats(chosen) and not accumulates
            require_gradient(not repeats, "an index names one element twice, and autograd counts both")
            if "src" in arguments:
                require_gradient(source.shape == chosen.shape, "a scatter's source is larger than its index")

    def _save_operands(self, operation: Operation, arguments: Arguments) -> None:
        names = list(operation.arguments_with(Role.SELECTOR))
        for name, saved in gradient_of(operation).saves(arguments).items():
            if any(tensor.storage in self._tracked for tensor in _tensors(arguments, [name])):
                names += saved
        if operation.in_place:  # autograd saves a copy of the tensor that is about to change
            names = [name for name in names if name != "input"]
        for tensor in _tensors(arguments, names):
            self._frozen[tensor.storage] = f"autograd has saved it for {operation.name}"

    def _moved(self, operation: Operation, arguments: Arguments) -> Array:
        """For a step that only moves data, move the elements' ids in the same way, and return the result."""

        def nodes(role: Role, value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(nodes(role, item) for item in value)
            if isinstance(value, Strided):
                return value if role is Role.SELECTOR else self._shadow(value)
            return _CONSTANT if role is Role.FILL and value is not None else value

        on_nodes = {name: nodes(operation.signature[name].role, value) for name, value in arguments.items()}
        if "dtype" in on_nodes:
            on_nodes["dtype"] = None
        results = dispatch(operation.name, on_nodes)
        return (results[0] if results else on_nodes["input"]).array.copy()

    def _accumulated(self, operation: Operation, arguments: Arguments) -> Array:
        input, source = arguments["input"], _indexed_source(operation, arguments)
        assert source
        nodes = self._new_nodes(input.shape)
        self._link_elements(nodes, input, 1)
        chosen = chosen_by_index(operation, arguments, nodes)
        self._link_elements(chosen, source, arguments.get("alpha", 1))
        return nodes

    def _elementwise(self, operation: Operation, arguments: Arguments) -> Array:
        derive = gradient_of(operation).partials
        assert derive
        partials = derive(arguments)
        operands = {name: arguments[name] for name in partials if isinstance(arguments[name], Strided)}
        nodes = self._new_nodes(np.broadcast_shapes(*(tensor.shape for tensor in operands.values())))
        for name, tensor in operands.items():
            self._link_elements(nodes, tensor, partials[name])
        return nodes

    def _reduced(self, operation: Operation, arguments: Arguments) -> Array:
        names = [name for name in operation.signature if isinstance(arguments[name], Strided)]
        values = {name: as_float64(arguments[name]) for name in names}

        def pull(gradient: Array, through: Callable[[Array], Array]) -> Sequence[Array]:
            backward = gradient_of(operation).backward
            assert backward
            if operation.has(Trait.MAXIMUM):  # its operand only decides which element gets the gradient
                through = np.asarray
            operands = {name: Strided.holding(np.asarray(through(array))) for name, array in values.items()}
            return [through(each) for each in backward(gradient, **(arguments | operands))]

        nodes = self._new_nodes(dispatch(operation.name, arguments)[0].shape)
        self._links.append((nodes, [self._nodes_of(arguments[name]) for name in names], pull))
        return nodes

    def _nodes_of_result(self, operation: Operation, arguments: Arguments) -> Array:
        if exactness.accumulates(operation.name, arguments):
            return self._accumulated(operation, arguments)
        if operation.has(Trait.ARITHMETIC):
            return self._elementwise(operation, arguments)
        if operation.has(Trait.SUMS, Trait.MAXIMUM):
            return self._reduced(operation, arguments)
        return self._moved(operation, arguments)

    def _check_write(self, operation: Operation, arguments: Arguments) -> None:
        names = ["input", "others"] if operation.has(Trait.FOR_EACH) else ["input"]
        for tensor in _tensors(arguments, names):
            why_not = self._frozen.get(tensor.storage)
            require_gradient(not why_not, f"{operation.name} writes a tensor, and {why_not}")
            is_stale = tensor in self._stale_views and tensor.storage in self._tracked
            require_gradient(not is_stale, f"{operation.name} writes a view that autograd takes for a leaf")

    def record(self, op: str, arguments: Arguments) -> tuple[Strided, ...]:
        """Run a valid step, record it for the backward pass, and return its results."""
        operation, input = OPERATIONS[op], arguments["input"]
        require_gradient(exactness.is_exact(op, arguments), f"{op} may round")
        sources = operation.arguments_with(Role.DATA) + operation.arguments_with(Role.FILL)
        has_no_derivative = operation.has(Trait.COMPARISON, Trait.IGNORES_VALUES, Trait.LOCATES)
        operands = [] if operation.kind is Kind.COPY and has_no_derivative else _tensors(arguments, sources)
        flows = any(operand.storage in self._tracked for operand in operands)
        require_gradient(op != "detach", "the gradient of detach is not modelled")
        if flows:
            self._check(operation, arguments)
            self._save_operands(operation, arguments)
            if exactness.computes(op, arguments):
                self._refinement *= exactness.refinement(op, arguments)
        if operation.in_place:
            self._check_write(operation, arguments)
        if operation.has(Trait.SEVERAL_RESULTS):
            self._frozen[input.storage] = f"autograd allows no write after {op}"
        if not flows:
            results = dispatch(op, arguments)
            self._stale_views.update(r for r in results if r.storage is input.storage and r is not input)
            return results
        if operation.in_place:
            self._stale_views.discard(input)
        if operation.kind in (Kind.VIEW, Kind.METADATA) and not operation.has(Trait.MAY_COPY):
            return dispatch(op, arguments)
        nodes = self._nodes_of_result(operation, arguments)
        results = dispatch(op, arguments)
        target = results[0] if results else input
        self._track(target, nodes)
        if gradient_of(operation).saves_result:
            self._frozen[target.storage] = f"autograd has saved it for {op}"
        return results

    def _backward(self, outputs: Array, upstream: Array, through: Callable[[Array], Array]) -> Array:
        """Run the backward pass, and return a float64 array with each recorded element's gradient, by id.

        `upstream` is the gradient of the elements with the ids `outputs`. `through` is applied to it and to
        every derivative: np.asarray gives the true gradients, and np.abs an upper limit on their sums.
        """
        gradients = np.zeros(self._node_count)
        np.add.at(gradients, outputs, through(upstream))
        for results, operands, pull in reversed(self._links):
            for nodes, gradient in zip(operands, pull(np.asarray(gradients[results]), through), strict=True):
                np.add.at(gradients, nodes, gradient)
        gradients[_CONSTANT] = 0
        return gradients

    def gradients(self, output: Strided, upstream: Strided) -> tuple[Strided, ...]:
        """Return the gradient of each input passed to `watch`, given the gradient `upstream` of `output`."""
        check_upstream(upstream, output)
        require_gradient(output.storage in self._tracked, "its first output depends on no floating input")
        nodes, seed = self._nodes_of(output), as_float64(upstream)
        sizes = self._backward(nodes, seed, np.abs)
        require_gradient(exactness.are_exact(seed, self._largest), "its upstream gradient is not exact")
        require_gradient(not np.isnan(sizes).any(), "an element lies at a bound of clamp")
        steps = max(sizes.max(), 1) * self._refinement * exactness.denominator(seed)
        require_gradient(steps <= self._largest, "the backward pass may round")
        gradients = self._backward(nodes, seed, np.asarray)
        return tuple(
            Strided.unpromised(np.array(gradients[leaf], numpy_dtype(dtype))) for leaf, dtype in self._leaves
        )
