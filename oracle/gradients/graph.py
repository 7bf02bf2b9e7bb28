"""A graph with one node for each number that a program reads or computes, and the backward pass over it."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from stridewise.case.dtypes import Array
from stridewise.case.strides import Sizes
from stridewise.oracle.limits import charge

CONSTANT = 0  # the node of every number that depends on no input

# Turns the gradient of a step's result into one for each operand. It takes each factor through its second
# argument, which is np.abs in the pass that bounds the sums.
Pull = Callable[[Array, Callable[[Array], Array]], Sequence[Array]]


class Graph:
    """Records which numbers were computed from which. A node is an integer, so arrays can hold nodes."""

    def __init__(self) -> None:
        self._count = CONSTANT + 1
        self._links: list[tuple[Array, Sequence[Array], Pull]] = []

    def new_nodes(self, shape: Sizes) -> Array:
        charge(math.prod(shape))
        first, self._count = self._count, self._count + math.prod(shape)
        return np.arange(first, self._count).reshape(shape)

    def link(self, results: Array, operands: Sequence[Array], pull: Pull) -> None:
        self._links.append((results, operands, pull))

    def link_elements(self, results: Array, operands: Array, factor: Array | float) -> None:
        """Record that the derivative of node `results[i]` by node `operands[i]` is `factor[i]`."""

        def pull(gradient: Array, through: Callable[[Array], Array]) -> list[Array]:
            # A factor may be NaN, which matters only where a gradient arrives.
            return [np.where(gradient == 0, 0, gradient * through(np.asarray(factor, np.float64)))]

        self.link(results, [np.broadcast_to(operands, results.shape)], pull)

    def backward(self, outputs: Array, upstream: Array, through: Callable[[Array], Array]) -> Array:
        """Return every node's gradient in float64, if the nodes `outputs` have the gradient `upstream`."""
        gradients = np.zeros(self._count)
        np.add.at(gradients, outputs, through(upstream))
        for results, operands, pull in reversed(self._links):
            for nodes, gradient in zip(operands, pull(np.asarray(gradients[results]), through), strict=True):
                np.add.at(gradients, nodes, gradient)
        gradients[CONSTANT] = 0
        return gradients
