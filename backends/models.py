"""What `check_model` asks of a backend that takes a whole torch model."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from stridewise.backends.embedding import helpers_for, public_names
from stridewise.backends.patches import Patch, Trial


def require_keywords_of(function: Callable[..., Any], options: Mapping[str, Any]) -> None:
    """Raise a TypeError unless the function takes all these options by keyword."""
    try:
        inspect.signature(function).bind_partial(None, **options)
    except TypeError as error:
        raise TypeError(f"options are the keywords of {function.__name__}, which {error}") from None


class ModelCompiler:
    """Compiles a model as its owner would.

    A subclass names a `function(model, args, kwargs, **options)` that returns the compiled model. The worker
    calls that function, and a script quotes it.
    """

    module: str  # under stridewise.backends
    function: str
    may_hide_state = False  # the compiled model may keep a copy of the state that cannot be read
    has_gradients = False
    takes_only_tensors = False  # so it cannot be given those that lie inside other objects
    eager = "torch"  # the backend that runs eager PyTorch on the device of the model
    # Makes the compiled model take its random numbers from eager's kernels, if it would not by default.
    eager_random_numbers: Patch | None = None
    move: Callable[[Any], Any] | None = None  # copies a tensor to the device, if that is not the model's
    script_device: str | None = None  # onto which a script loads the model, if that is not the model's

    def require_options(self, options: Mapping[str, Any]) -> None:
        """Raise for options that the compiler does not take, which must not pass for a fault of its own."""
        if options:
            raise ValueError("this backend takes no options; they are for torch.compile and the exporters")

    def keywords(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the keywords to pass to `function`, given the user's options."""
        return dict(options)

    def compile(
        self, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], options: Mapping[str, Any]
    ) -> Any:
        return public_names(self.module)[self.function](model, args, kwargs, **self.keywords(options))

    def definitions(self) -> list[str] | None:
        """Return source that defines `function` and needs only torch imported, or None if there is none."""
        return helpers_for(self.function, self.module, "torch.models")

    def warm_up(self) -> None:
        """Import what the first compile would, and start no thread or device. Workers are forked after it."""

    def forget(self) -> None:
        """Drop what earlier compiles in this process have left behind."""

    def reads_state_anew(self, options: Mapping[str, Any]) -> bool:
        """Does a compiled model see new values in the parameters, so that trying them costs no compile?"""
        return False

    def without_caches(self) -> AbstractContextManager[object]:
        """Switch the framework's caches off, since their keys do not tell patched code from unpatched."""
        return nullcontext()

    def conditions(self) -> AbstractContextManager[object]:
        """Return the context in which the model is compiled and called, such as an emulated device."""
        return nullcontext()

    def has_compiled(self) -> bool:
        """Was anything compiled since `forget`? If not, eager has been compared with itself."""
        return True

    def may_break_graphs(self, options: Mapping[str, Any]) -> bool:
        """Can the owner mend a model with a graph break?"""
        return False

    def locate(self, passes: Trial) -> str | None:
        """Find the first stage at fault for a failing model, by switching stages off."""
        return None
