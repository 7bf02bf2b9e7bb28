"""Finds views and their bases among the nodes of an FX graph, for the patches that edit such graphs."""

import operator
from typing import Any

Node = Any


def is_view(node: Node) -> bool:
    maker = node.args[0] if node.target is operator.getitem else node  # split gives a list of views
    return bool(getattr(maker.target, "is_view", False))


def base_of(node: Node) -> Node:
    """Follow a chain of views back, and return the graph input or computed tensor that it starts from."""
    return base_of(node.args[0]) if is_view(node) else node
