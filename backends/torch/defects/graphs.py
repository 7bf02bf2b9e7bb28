"""What the cures that edit an FX graph ask about its nodes."""

import operator
from typing import Any

Node = Any


def is_view(node: Node) -> bool:
    maker = node.args[0] if node.target is operator.getitem else node  # split gives a list of views
    return bool(getattr(maker.target, "is_view", False))


def base_of(node: Node) -> Node:
    """The input or fresh result of which the node is a view."""
    return base_of(node.args[0]) if is_view(node) else node
