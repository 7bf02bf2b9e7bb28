"""Makes Inductor compile a graph of CPU tensors as if they lay on a GPU.

A compiler works on *fake* tensors, which have no data, so their device is only a label. Dynamo and autograd
need that device to exist, so they see "cpu". The label says "cuda" only where GPU code differs from CPU code:
while an operation is rewritten as simpler ones, and from Inductor's last graph optimizations on.
"""

from collections.abc import Iterable
from functools import partial
from itertools import takewhile
from typing import Any

import torch
from torch._inductor import compile_fx as inductor
from torch._subclasses import FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils._pytree import tree_leaves, tree_map_only

from stridewise.backends.patches import Original, wrapping

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)


def relabel(device: torch.device, values: Any, nodes: Iterable[Any] = ()) -> None:
    """Make the fake (data-free) tensors in `values` and in these graph nodes claim to be on `device`."""
    tensors = tree_leaves(values)
    for node in nodes:
        tensors += tree_leaves(node.meta.get("val"))
        node.args, node.kwargs = tree_map_only(torch.device, lambda _: device, (node.args, node.kwargs))
    for tensor in tensors:
        if isinstance(tensor, FakeTensor):
            tensor.fake_device = device


def _decompose_for_gpu(decompose: Original, *arguments: Any, **keywords: Any) -> Any:
    """Call `decompose`, which rewrites an op as simpler ops, while its tensors report a GPU as device."""
    fakes = [leaf for leaf in tree_leaves((arguments, keywords)) if isinstance(leaf, FakeTensor)]
    tracing = get_proxy_mode()
    if not tracing or not fakes or fakes[0].fake_device == GPU:
        return decompose(*arguments, **keywords)
    nodes = tracing.tracer.graph.nodes
    last, result = next(iter(reversed(nodes))), None
    arguments, keywords = tree_map_only(torch.device, lambda _: GPU, (arguments, keywords))
    relabel(GPU, fakes)
    try:
        result = decompose(*arguments, **keywords)
    finally:
        relabel(CPU, (fakes, result), takewhile(lambda node: node is not last, reversed(nodes)))
    return result


def _copy_constants_to_gpu(module: Any) -> None:
    """Add nodes that copy the graph's constant tensors to the GPU, since real data cannot be relabelled."""
    for constant in module.graph.find_nodes(op="get_attr"):
        if isinstance(getattr(module, constant.target), torch.Tensor):
            with module.graph.inserting_before(constant.next):
                fake = module.graph.call_function(torch.ops.aten.lift_fresh_copy.default)
                copy = module.graph.call_function(torch.ops.prims.device_put.default, (fake, GPU))
            constant.replace_all_uses_with(copy, propagate_meta=True)
            fake.args = (constant,)


def _compile_for_gpu(module: Any, inputs: Any, **options: Any) -> Any:
    """Compile a graph with Inductor, while its data-free tracing tensors are marked as being on the GPU."""
    parts = [part for part in module.modules() if isinstance(part, torch.fx.GraphModule)]
    nodes = [node for part in parts for node in part.graph.nodes]
    values = [inputs, [node.meta.get("val") for node in nodes]]
    relabel(GPU, inputs, nodes)
    for part in parts:
        _copy_constants_to_gpu(part)
        part.recompile()
    try:
        return inductor.compile_fx_inner(module, inputs, **options)
    finally:
        relabel(CPU, values)


@wrapping("torch._inductor.compile_fx:compile_fx")
def compiling_for_gpu(compile_fx: Original, *arguments: Any, **options: Any) -> Any:
    """Makes Inductor generate GPU code for each graph, although the graph's tensors are on the CPU."""
    return compile_fx(*arguments, **{"inner_compile": _compile_for_gpu, **options})


@wrapping("torch._inductor.compile_fx:select_decomp_table")
def decomposing_for_gpu(select: Original) -> dict[Any, Original]:
    """Makes Inductor's rules for rewriting an op as simpler ops behave as they would for GPU tensors."""
    return {op: partial(_decompose_for_gpu, decompose) for op, decompose in select().items()}
