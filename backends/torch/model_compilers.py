"""The classes through which `check_model` compiles a user's model with torch.compile or torch.export."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

from stridewise.backends.lazy import LazyModule, torch
from stridewise.backends.models import ModelCompiler, require_keywords_of
from stridewise.backends.patches import Trial
from stridewise.backends.torch import stages

_inductor_config = LazyModule("torch._inductor.config")


def _with_eager_random_numbers() -> Any:
    return _inductor_config.patch(fallback_random=True)


class TorchCompile(ModelCompiler):
    module, function = "torch.models", "with_torch_compile"
    has_gradients = True

    def __init__(self, compiler: str, device: str) -> None:
        self._compiler = compiler
        self.eager = "torch" if device == "cpu" else f"torch:{device}"
        self.eager_random_numbers = _with_eager_random_numbers if compiler == "inductor" else None

    def require_options(self, options: Mapping[str, Any]) -> None:
        require_keywords_of(torch.compile, options)
        if options.get("backend", self._compiler) != self._compiler:
            raise ValueError(
                f"name the compiler as backend='torch-compile:NAME', not in options: {options!r}"
            )
        torch.compile(lambda: None, **self.keywords(options))  # this checks the values, and compiles nothing

    def keywords(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return {"backend": self._compiler, **options}

    def warm_up(self) -> None:
        import_module("torch._dynamo")
        if self._compiler == "inductor":  # the first compile of each worker would repeat this
            import_module("torch._inductor.compile_fx")
            with suppress(Exception):  # a compile will meet the same error, and report it
                import_module("torch._inductor.cpu_vec_isa").valid_vec_isa_list()

    def forget(self) -> None:
        torch.compiler.reset()
        torch._dynamo.utils.counters.clear()
        # The pool of a process that had compiled before it was forked has lost its threads.
        import_module("torch._inductor.async_compile").AsyncCompile.pool.cache_clear()

    def reads_state_anew(self, options: Mapping[str, Any]) -> bool:
        freezes = (options.get("options") or {}).get("freezing", _inductor_config.freezing)
        return self._compiler in ("eager", "aot_eager", "inductor") and not freezes

    @contextmanager
    def without_caches(self) -> Iterator[None]:
        autograd_config = import_module("torch._functorch.config")
        with _inductor_config.patch(fx_graph_cache=False), autograd_config.patch(enable_autograd_cache=False):
            yield

    def has_compiled(self) -> bool:
        return bool(torch._dynamo.utils.counters["stats"]["unique_graphs"])

    def may_break_graphs(self, options: Mapping[str, Any]) -> bool:
        return not options.get("fullgraph")

    def locate(self, passes: Trial) -> str:
        return stages.in_compile(self._compiler, passes)


class TorchExport(ModelCompiler):
    module, function = "torch.models", "with_torch_export"
    has_gradients = True

    def require_options(self, options: Mapping[str, Any]) -> None:
        require_keywords_of(torch.export.export, options)

    def warm_up(self) -> None:
        import_module("torch.export._trace")

    def locate(self, passes: Trial) -> str:
        return stages.in_export(passes)
