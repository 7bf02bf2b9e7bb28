"""Cures for optimizer.toml."""

from typing import Any

from stridewise.backends.onnxruntime.defects.overriding import Original
from stridewise.backends.patches import wrapping

_REWRITE = "onnxscript.rewriter._rewrite_rule:RewriteRule.try_rewrite"


@wrapping(_REWRITE)
def keep_scatters_that_reduce(
    rewrite: Original, rule: Any, model: Any, graph: Any, node: Any, **options: Any
) -> Any:
    """Does not replace a ScatterND by its updates if it combines them with the old values."""
    if node.op_type == "ScatterND" and node.attributes.get_string("reduction", "none") != "none":
        return None
    return rewrite(rule, model, graph, node, **options)


@wrapping(_REWRITE)
def name_new_constants_apart(
    rewrite: Original, rule: Any, model: Any, graph: Any, node: Any, **options: Any
) -> Any:
    """Gives each constant that a rule adds a name which the graph does not have yet."""
    replacement = rewrite(rule, model, graph, node, **options)
    for constant in replacement.new_initializers if replacement else ():
        while constant.name in graph.initializers:
            constant.name += "_"
    return replacement
