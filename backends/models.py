"""Defines ModelCompiler, through which `check_model` compiles a user's whole torch model on a backend."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from pkgutil import resolve_name
from typing import Any

from stridewise.backends.embedding import helpers_for, public_names
from stridewise.backends.patches import Patch, Trial

Args = Sequence[Any]
Keywords = Mapping[str, Any]


class ModelCompiler:
    """Compiles a user's whole torch model for `check_model`, with a tool such as torch.compile.

    A subclass sets `module` and `function` to name a function `f(model, args, kwargs, **options)` that
    returns the compiled model. The worker calls `f`, and a failure's script holds a copy of its source.
    """

    module: str  # under stridewise.backends
    function: str
    options_of = ""  # the function, as "module:name", whose keywords the user may give as options
    imports: Sequence[str] = ()  # the compiler's slow imports, which are done once for all forked workers
    may_hide_state = False  # the compiled model may keep a copy of the state that cannot be read
    has_gradients = False
    takes_only_tensors = False  # if so, tensors inside other objects cannot be passed to the model
    eager = "torch"  # the backend that runs eager PyTorch on the device of the model
    # Makes the compiled model take its random numbers from eager's kernels, if it would not by default.
    eager_random_numbers: Patch | None = None
    move: Callable[[Any], Any] | None = None  # copies a tensor to the device, if that is not the model's
    script_device: str | None = None  # onto which a script loads the model, if that is not the model's

    def require_options(self, options: Keywords) -> None:
        """Raise if the compiler does not take the user's options, so that no typo is reported as a bug."""
        if not options:
            return
        if not self.options_of:
            raise ValueError("this backend takes no options; they are for torch.compile and the exporters")
        function = resolve_name(self.options_of)
        try:
            inspect.signature(function).bind_partial(None, **options)
        except TypeError as error:
            raise TypeError(f"options are the keywords of {function.__name__}, which {error}") from None

    def keywords(self, options: Keywords) -> dict[str, Any]:
        """Turn the user's options into keyword arguments for the function that compiles the model."""
        return dict(options)

    def compile(self, model: Any, args: Args, kwargs: Keywords, options: Keywords) -> Any:
        return public_names(self.module)[self.function](model, args, kwargs, **self.keywords(options))

    def definitions(self) -> list[str] | None:
        """Return the source of the function that compiles the model, for a script; None if there is none."""
        return helpers_for(self.function, self.module, "torch.models")

    def warm_up(self) -> None:
        """Import the compiler's modules before workers are forked, without starting a thread or a device."""
        for module in self.imports:
            import_module(module)

    def forget(self) -> None:
        """Clear the compiler's in-memory state, so that earlier compiles cannot affect the next one."""

    def reads_state_anew(self, options: Keywords) -> bool:
        """Tell whether a compiled model sees changes to its weights without being compiled again."""
        return False

    def without_caches(self) -> AbstractContextManager[object]:
        """Return a context manager that turns off compile caches, so a patched compiler really runs."""
        return nullcontext()

    def conditions(self) -> AbstractContextManager[object]:
        """Return the context manager within which the model is compiled and called, e.g. to emulate a GPU."""
        return nullcontext()

    def has_compiled(self) -> bool:
        """Has any graph been compiled since the last call of `forget`? If not, the model only ran eagerly."""
        return True

    def may_break_graphs(self, options: Keywords) -> bool:
        """Tell whether these options let the compiler split the model into several separate graphs."""
        return False

    def locate(self, passes: Trial) -> str | None:
        """Name the first compiler stage at fault for a failing model, or return None if none is found.

        `passes(*patches)` reruns the model with patches that switch stages off, and tells whether it passed.
        """
        return None
