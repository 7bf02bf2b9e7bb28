"""A patch that stops Inductor after its graph passes, and runs the resulting graph with eager kernels."""

from collections.abc import Callable
from typing import Any

from stridewise.backends.patches import wrapping


def _take_written_lists_from_their_operands(module: Any) -> None:
    """Make the users of an in-place foreach operation's results read its operands instead.

    Inductor's graphs treat such an operation as returning a list, but its eager kernel returns nothing.
    """
    for node in module.graph.nodes:
        name = getattr(node.target, "_opname", "")
        if name.startswith("_foreach_") and name.endswith("_"):
            for element in list(node.users):
                element.replace_all_uses_with(node.args[0][element.args[1]])
                module.graph.erase_node(element)
    module.recompile()


@wrapping("torch._inductor.compile_fx:compile_fx")
def without_code_generation(compile_fx: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Runs Inductor's graph passes, and then the graph that they leave with eager kernels."""
    from torch._functorch.aot_autograd import make_boxed_func
    from torch._inductor import compile_fx as inductor

    def run_passes(module: Any, inputs: Any, is_inference: bool = False, **_: Any) -> Any:
        inductor.view_to_reshape(module)
        with inductor.V.set_fake_mode(inductor.fake_tensor_prop(module, inputs)):
            inductor.post_grad_passes(module, is_inference)
        _take_written_lists_from_their_operands(module)
        return make_boxed_func(module)

    return compile_fx(*arguments, **{**options, "inner_compile": run_passes})
