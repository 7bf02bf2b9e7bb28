"""Defines ModelCounts, the summary that `check_model` returns when a model passes."""

from collections import Counter
from dataclasses import replace

from stridewise.engine.verdict import MATCHED, Outcome
from stridewise.models.sizes import Drawn
from stridewise.models.tracing import Summary


class ModelCounts(Counter[Outcome]):
    """Counts the outcomes of `check_model`: one for each set of sizes at which a model was compiled.

    If the backend compiles no whole model, it counts the outcomes of the model's Cases instead.
    """

    is_whole = False  # whether the backend compiled the whole model
    sizes: tuple[Drawn, ...] = ()  # each draw at which the model was checked
    summary = Summary(0, 0)  # of the trace at the first draw
    vouched = 0  # how many of that trace's operations are in Cases that matched the oracle
    not_checked: tuple[str, ...] = ()  # a line for each thing that was not compared, in any draw
    allowed: tuple[str, ...] = ()  # the ids in `allow` that the model needed

    def add_case(self, outcome: Outcome) -> None:
        if not self.is_whole:
            self[outcome] += 1

    def add_draw(self, sizes: Drawn, summary: Summary, vouched: int) -> None:
        if not self.sizes:
            self.summary, self.vouched = summary, vouched
        self.sizes += (sizes,)

    def add_not_checked(self, *lines: str) -> None:
        """Add lines that say what was not compared, each with the prefix NOT CHECKED."""
        marked = (line if line.startswith("NOT CHECKED") else f"NOT CHECKED: {line}" for line in lines)
        self.not_checked = tuple(dict.fromkeys((*self.not_checked, *marked)))

    def add_allowed(self, *ids: str) -> None:
        self.allowed = tuple(dict.fromkeys((*self.allowed, *ids)))

    def why_nothing_was_compared(self) -> str | None:
        """Say why nothing was compared, or return None if something was."""
        if any(self[outcome] for outcome in (*MATCHED, Outcome.KNOWN)):
            return None
        if not self.sizes:
            return "build declined all sizes that were drawn"
        if not self.total():
            return f"the model gave no Case.\n{self.summary}"
        return "\n".join(self.not_checked) if self.is_whole else f"each Case was unsupported.\n{self}"

    def __str__(self) -> str:
        counts = ", ".join(f"{count} {outcome}" for outcome, count in self.items())
        lines = [f"{counts}{f' at {len(self.sizes)} sizes' if len(self.sizes) > 1 else ''}."]
        if self.is_whole:
            lines.append(
                "The whole model was compiled and compared with eager PyTorch, for which the oracle vouches "
                f"on {self.vouched} of its {self.summary.operations} operations."
            )
        else:
            lines += replace(self.summary, warnings=()).lines()
            lines.append("Only the model's Cases were compared, since this backend compiles no whole model.")
        if self.allowed:
            lines.append(f"It meets known defects that are allowed: {', '.join(self.allowed)}.")
        return "\n".join([*lines, *self.not_checked])
