"""Finds the stage between torch and ONNX Runtime at which a program goes wrong, by leaving out later ones."""

from collections.abc import Callable
from functools import partial
from typing import Any

from stridewise.backends.lazy import LazyModule, pytree, torch
from stridewise.backends.patches import Original, Patch, Trial, wrapping

onnx, onnxruntime = map(LazyModule, ("onnx", "onnxruntime"))
exporter = LazyModule("torch.onnx._internal.exporter._core")


def _stand_in(run: Original) -> Any:
    """Wrap `run` so that it can be used like the result of torch.onnx.export, but without ONNX Runtime."""
    program: Any = partial(run)
    program.initialize_inference_session = lambda make_session: None
    return program


def _run_by_torch(prepare: Callable[[Any], Any] | None) -> Patch:
    """Make a patch under which torch.onnx.export makes no ONNX, but returns a function that PyTorch runs.

    That function runs `prepare(torch.export.export(module))`, or the module itself if `prepare` is None.
    """

    @wrapping("torch.onnx:export")
    def export(original: Original, module: Any, args: Any, kwargs: Any = None, **options: Any) -> Any:
        if prepare:
            shapes = options.get("dynamic_shapes")
            module = prepare(torch.export.export(module, args, kwargs, dynamic_shapes=shapes)).module()

        def call(*tensors: Any) -> Any:
            given = iter(tensors)
            example = (tuple(args), dict(kwargs or {}))
            positional, named = pytree.tree_map_only(torch.Tensor, lambda _: next(given), example)
            return module(*positional, **named)

        return _stand_in(call)

    return export


def _decomposed(exported: Any) -> Any:
    """Decompose the exported program as the ONNX exporter does before it translates it."""
    registry = exporter._registration.ONNXRegistry.from_torchlib()
    return exporter._prepare_exported_program_for_export(exported, registry=registry)


@wrapping("torch.onnx:export")
def _without_optimizer(export: Original, *arguments: Any, **options: Any) -> Any:
    return export(*arguments, **{**options, "optimize": False})


@wrapping("onnxruntime:InferenceSession")
def _without_graph_optimizations(session: Original, model: Any, options: Any = None, **keywords: Any) -> Any:
    options = keywords.pop("sess_options", options) or onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return session(model, options, **keywords)


@wrapping("onnx.reference:ReferenceEvaluator")
def _with_whole_conv_transpose(evaluator: Original, model: Any) -> Any:
    """Replace the ConvTranspose of ONNX's NumPy interpreter, which fails on some arguments, by torch's."""

    class ConvTranspose(onnx.reference.op_run.OpRun):  # type: ignore[misc,name-defined]
        def _run(self, *arrays: Any, strides: Any, pads: Any, **attributes: Any) -> Any:
            x, weight, *bias = (torch.tensor(array).double() for array in arrays if array is not None)
            padding = pads[: len(strides)]  # the exporter pads both sides alike
            window = (strides, padding, attributes["dilations"], True, attributes["output_padding"])
            result = torch.convolution(x, weight, next(iter(bias), None), *window, attributes["group"])
            return (result.numpy().astype(arrays[0].dtype),)

    return evaluator(model, new_ops=[ConvTranspose])


@wrapping("torch.onnx:export")
def _on_the_reference(export: Original, *arguments: Any, **options: Any) -> Any:
    """Makes an exported model run in ONNX's own NumPy interpreter, after ONNX's checker has accepted it."""
    exported = export(*arguments, **{**options, "optimize": False})
    onnx.checker.check_model(exported.model_proto, full_check=True)
    return _stand_in(exported.call_reference)


def locate(passes: Trial) -> str:
    """Name the first faulty stage. `passes(*patches)` tells whether the failure goes away under patches."""
    if not passes(_run_by_torch(_decomposed)):
        if passes(_run_by_torch(lambda exported: exported.run_decompositions({}))):
            return "the ONNX exporter's decompositions"
        return "torch.export" if passes(_run_by_torch(None)) else "an eager kernel"
    if passes(_without_optimizer, _without_graph_optimizations):
        if passes(_without_graph_optimizations):
            return "ONNX Runtime's graph optimizations"
        return "ONNX Script's optimizer"
    if passes(_on_the_reference, _with_whole_conv_transpose):
        return "a kernel of ONNX Runtime"
    return "the translation to ONNX"
