"""Writes a script that shows a failure on a real GPU, even if the failure was found in the emulator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from stridewise.backends.reproducer import HowItFailed, Reproducer, ScriptParts
from stridewise.case.printing import function_source

# The symptoms that only the emulator reports. On a GPU they show, if at all, as wrong values.
_FAULTS = ("data race", "out-of-bounds read", "out-of-bounds write", "undefined value")
_COMPARING_WITH_EAGER = """\
with torch.compiler.set_stance("force_eager"):
    expected = run()
for _ in range(100):  # only the emulator is sure to see this fault; a GPU may be lucky
    torch.testing.assert_close(run(), expected, equal_nan=True, msg="MISMATCH: {}".format)"""


@dataclass(frozen=True)
class GpuReproducer(Reproducer):
    """Writes a failure's script for a real GPU, from `parts` and the extra statements `settings`.

    If the emulator found a fault such as a data race, the script compares 100 compiled runs with an eager
    one. The last item of `parts.setup` must be the code that makes the inputs.
    """

    parts: ScriptParts
    settings: Sequence[str]

    def parts_for(self, failure: HowItFailed) -> ScriptParts:
        parts = self.parts.parts_for(failure)
        *definitions, inputs = parts.setup
        if failure.symptom not in _FAULTS:
            return replace(parts, setup=[*definitions, "\n".join([*self.settings, inputs]).strip()])
        results = f"return [{', '.join(result.array for result in parts.results)}]"
        call = [line for line in parts.call if "torch.cuda.synchronize" not in line]  # comparing waits too
        run = function_source("run", [], [*inputs.splitlines(), *call, results])
        setup = [*definitions, run, "\n".join(self.settings)]
        return replace(parts, setup=setup, call=[_COMPARING_WITH_EAGER])
