"""Compiles a whole model with torch.compile or torch.export. Scripts get copies of the public functions."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

from stridewise.backends.lazy import LazyModule, torch
from stridewise.backends.models import Args, Keywords, ModelCompiler
from stridewise.backends.patches import Trial
from stridewise.backends.torch import stages

_inductor_config = LazyModule("torch._inductor.config")


def with_torch_compile(model: Any, args: Args, kwargs: Keywords, **options: Any) -> Any:
    return torch.compile(model, **options)


def to_module(model: Any) -> Any:
    """Wrap a callable in a module whose `forward` calls it. A module is returned as it is."""
    import functools
    import inspect

    if isinstance(model, torch.nn.Module):
        return model

    class Module(torch.nn.Module):  # type: ignore[misc,name-defined]
        def forward(self, *args: Any, **kwargs: Any) -> Any:
            return model(*args, **kwargs)

    module, used = Module().eval(), {"owner": getattr(model, "__self__", None)}
    if inspect.isroutine(model) and hasattr(model, "__code__"):
        variables = inspect.getclosurevars(model)
        used |= {**variables.globals, **variables.nonlocals}
        # Options such as dynamic_shapes go by the names of the model's own parameters.
        module.forward = functools.wraps(model)(functools.partial(Module.forward, module))
    for name, value in used.items():  # an exporter treats as state only what its module owns
        if isinstance(value, torch.nn.Module):
            module.add_module(f"used_{name}", value)
    return module


def with_torch_export(model: Any, args: Args, kwargs: Keywords, **options: Any) -> Any:
    exported = torch.export.export(to_module(model), tuple(args), dict(kwargs), **options)
    module = exported.run_decompositions().module()
    run_graph = module.forward

    def forward(*args: Any, **kwargs: Any) -> Any:
        # The graph ends by overwriting buffers and inputs, so a backward pass needs copies of what it saves.
        with torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().clone(), lambda x: x):
            return run_graph(*args, **kwargs)

    if torch.is_grad_enabled():
        module.forward = forward
    return module


def tensors_of_call(args: Args, kwargs: Keywords) -> list[Any]:
    """List the tensors among a call's arguments, in the order in which an exported graph takes them."""
    leaves = torch.utils._pytree.tree_leaves((tuple(args), dict(kwargs)))
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def on_flat_tensors(compile_module: Any, model: Any, args: Args, kwargs: Keywords) -> Any:
    """Compile any model with `compile_module`, which accepts only modules that take positional tensors."""
    if isinstance(model, torch.nn.Module) and not kwargs and all(map(torch.is_tensor, args)):
        return compile_module(model, tuple(args))

    # An argument without tensors, such as an empty cache, stays one leaf, and so the same object.
    leaves, layout = torch.utils._pytree.tree_flatten(
        (tuple(args), dict(kwargs)), is_leaf=lambda value: not tensors_of_call([value], {})
    )
    positions = [position for position, leaf in enumerate(leaves) if torch.is_tensor(leaf)]

    def flat(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
        return tuple(filter(torch.is_tensor, layout.flatten_up_to((args, kwargs))))

    class Flat(torch.nn.Module):  # type: ignore[misc,name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.model = to_module(model)
            self.training = self.model.training

        def forward(self, *tensors: Any) -> Any:
            filled = list(leaves)
            for number, position in enumerate(positions):
                filled[position] = tensors[number]
            args, kwargs = layout.unflatten(filled)
            return self.model(*args, **kwargs)

    compiled = compile_module(Flat(), flat(*args, **kwargs))
    return lambda *args, **kwargs: compiled(*flat(*args, **kwargs))


def _with_eager_random_numbers() -> Any:
    return _inductor_config.patch(fallback_random=True)


class TorchCompile(ModelCompiler):
    module, function = "torch.models", "with_torch_compile"
    options_of = "torch:compile"
    imports = ("torch._dynamo",)
    has_gradients = True

    def __init__(self, compiler: str, device: str) -> None:
        self._compiler = compiler
        self.eager = "torch" if device == "cpu" else f"torch:{device}"
        self.eager_random_numbers = _with_eager_random_numbers if compiler == "inductor" else None

    def require_options(self, options: Keywords) -> None:
        super().require_options(options)
        if options.get("backend", self._compiler) != self._compiler:
            raise ValueError(
                f"name the compiler as backend='torch-compile:NAME', not in options: {options!r}"
            )
        torch.compile(lambda: None, **self.keywords(options))  # this checks the values, and compiles nothing

    def keywords(self, options: Keywords) -> dict[str, Any]:
        return {"backend": self._compiler, **options}

    def warm_up(self) -> None:
        super().warm_up()
        if self._compiler == "inductor":  # the first compile of each worker would repeat this
            import_module("torch._inductor.compile_fx")
            with suppress(Exception):  # a compile will meet the same error, and report it
                import_module("torch._inductor.cpu_vec_isa").valid_vec_isa_list()

    def forget(self) -> None:
        torch.compiler.reset()
        torch._dynamo.utils.counters.clear()
        # The pool of a process that had compiled before it was forked has lost its threads.
        import_module("torch._inductor.async_compile").AsyncCompile.pool.cache_clear()

    def reads_state_anew(self, options: Keywords) -> bool:
        freezes = (options.get("options") or {}).get("freezing", _inductor_config.freezing)
        return self._compiler in ("eager", "aot_eager", "inductor") and not freezes

    @contextmanager
    def without_caches(self) -> Iterator[None]:
        autograd_config = import_module("torch._functorch.config")
        with _inductor_config.patch(fx_graph_cache=False), autograd_config.patch(enable_autograd_cache=False):
            yield

    def has_compiled(self) -> bool:
        return bool(torch._dynamo.utils.counters["stats"]["unique_graphs"])

    def may_break_graphs(self, options: Keywords) -> bool:
        return not options.get("fullgraph")

    def locate(self, passes: Trial) -> str:
        return stages.in_compile(self._compiler, passes)


class TorchExport(ModelCompiler):
    module, function = "torch.models", "with_torch_export"
    options_of = "torch.export:export"
    imports = ("torch.export._trace",)
    has_gradients = True
    locate = staticmethod(stages.in_export)
