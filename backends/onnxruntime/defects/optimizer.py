"""Cures for the known defects of ONNX Script's graph optimizer."""

from typing import Any

from stridewise.backends.patches import Original, wrapping

_REWRITE = "onnxscript.rewriter._rewrite_rule:RewriteRule.try_rewrite"


def _names_all_rows_in_order(data: Any, indices: Any) -> bool:
    if indices.const_value is None or data.shape is None:
        return False
    rows = indices.const_value.numpy().tolist()
    return len(rows) == data.shape[0] and all(row == [number] for number, row in enumerate(rows))


@wrapping(_REWRITE)
def keep_scatters_that_reduce(
    rewrite: Original, rule: Any, model: Any, graph: Any, node: Any, **options: Any
) -> Any:
    """Keeps ONNX Script's optimizer from treating a ScatterND that accumulates as one that overwrites."""
    reduces = node.op_type == "ScatterND" and node.attributes.get_string("reduction", "none") != "none"
    if reduces and rule.name == "ScatterAllStatic" and _names_all_rows_in_order(*node.inputs[:2]):
        return None
    return rewrite(rule, model, graph, node, **options)


@wrapping(_REWRITE)
def name_new_constants_apart(
    rewrite: Original, rule: Any, model: Any, graph: Any, node: Any, **options: Any
) -> Any:
    """Gives each constant that an optimizer rule adds a name which the graph does not have yet."""
    replacement = rewrite(rule, model, graph, node, **options)
    for constant in replacement.new_initializers if replacement else ():
        while constant.name in graph.initializers:
            constant.name += "_"
    return replacement
