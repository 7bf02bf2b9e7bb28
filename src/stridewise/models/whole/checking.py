"""Checks a whole model that is built with one set of sizes."""

from stridewise.backends.catalogue import defects_of
from stridewise.backends.patches import unchanged
from stridewise.backends.protocol import Unsupported
from stridewise.engine.attribution import cures_of, needed_among
from stridewise.engine.verdict import Outcome
from stridewise.models.cases import CaseCheck
from stridewise.models.counts import ModelCounts
from stridewise.models.shrinking import worst_mismatch
from stridewise.models.sizes import Drawn
from stridewise.models.tracing import ModelTrace, Summary
from stridewise.models.whole.explaining import Explanation, is_signature_of
from stridewise.models.whole.host import Target
from stridewise.models.whole.trials import Trials

_EAGER_IS_WRONG = "So eager PyTorch, by which the compiled model is judged, is wrong itself."


class WholeCheck:
    """Compares eager PyTorch with the oracle on a model's Cases, then the compiled model with eager."""

    def __init__(self, trials: Trials) -> None:
        self.counts = ModelCounts()
        self.counts.is_whole = True
        self._request, self._trials = trials.host.request, trials
        self._on_eager = CaseCheck(self._request, trials.host.compiler.eager)

    def _trace(self, sizes: Drawn) -> tuple[ModelTrace, Exception | None]:
        """Return the model's trace, or an empty one and the error of tracing."""
        try:
            return self._request.trace_at(sizes), None
        except Unsupported:
            raise
        except Exception as error:  # the worker's eager run will show whether it is the model's own
            self.counts.add_not_checked(f"eager PyTorch, since tracing the model raises {error!r}")
            return ModelTrace.of((), (), Summary(0, 0)), error

    def check_draw(self, sizes: Drawn) -> None:
        """Check the model at these sizes, and add the outcome to `self.counts` or raise Mismatch."""
        trials, counts, (trace, trace_error) = self._trials, self.counts, self._trace(sizes)
        vouched = self._on_eager.judge_trace(trace, sizes)
        if self._on_eager.findings:
            raise worst_mismatch(self._on_eager, _EAGER_IS_WRONG)
        counts.add_draw(sizes, trace.summary, vouched)
        counts.add_not_checked(*self._on_eager.counts.not_checked)
        counts.add_allowed(*self._on_eager.counts.allowed)

        defects = defects_of(trials.host.backend)
        allowed = [defect for defect in defects if defect.id in self._request.allow]
        curable = [defect for defect in allowed if defect.cure and not trials.misfit(defect.cure)]
        of_compiler = tuple(defect for defect in curable if "torch" not in defect.backends)
        target = Target(sizes, patches=tuple(cures_of([each for each in curable if each not in of_compiler])))
        result = trials.run(target)
        if result.eager_failed:
            verdict = result.verdict
            raise trace_error or RuntimeError(f"the model fails in the worker: {verdict}\n{verdict.detail}")
        outcome = result.verdict.outcome
        # Any patch switches the compile caches off, so a stale cache would pass for an allowed defect.
        if result.verdict.failed and of_compiler and trials.run(target, unchanged).verdict.failed:
            result = trials.run(target, *cures_of(of_compiler))
            outcome = Outcome.KNOWN if result.passed else result.verdict.outcome
        if outcome is Outcome.KNOWN:
            needed = needed_among(of_compiler, lambda some: trials.run(target, *cures_of(some)).passed)
            counts.add_allowed(*(defect.id for defect in needed))

        if incurable := [each for each in allowed if is_signature_of(each, result, trace, trials)]:
            outcome = Outcome.UNSUPPORTED
            counts.add_not_checked(f"the whole model: {incurable[0].id} has no cure")
        elif result.verdict.failed:
            explanation = Explanation(trials, target, result, cures_of(of_compiler))
            suspects = [defect for defect in defects if defect not in allowed]
            raise explanation.mismatch(suspects, trace, *self._on_eager.counts.not_checked)
        elif outcome is Outcome.UNSUPPORTED:
            counts.add_not_checked(f"the whole model: {result.verdict.message}")
        counts.add_not_checked(*result.not_compared)
        counts[outcome] += 1
