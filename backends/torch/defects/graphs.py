"""Finds and adds nodes of an FX graph, for the cures that edit such graphs."""

import operator
from typing import Any

Node = Any


def is_view(node: Node) -> bool:
    maker = node.args[0] if node.target is operator.getitem else node  # split gives a list of views
    return bool(getattr(maker.target, "is_view", False))


def view_chain(node: Node) -> list[Node]:
    """List the node, the tensor that it is a view of, and so on back to a graph input or computed tensor."""
    return [node, *view_chain(node.args[0])] if is_view(node) else [node]


def base_of(node: Node) -> Node:
    return view_chain(node)[-1]


def insert_after(node: Node, function: Any) -> Node:
    """Add the call `function(node)` to the graph, make all other users of `node` read it, and return it."""
    with node.graph.inserting_after(node):
        call = node.graph.call_function(function)
    node.replace_all_uses_with(call, propagate_meta=True)
    call.args = (node,)
    return call
