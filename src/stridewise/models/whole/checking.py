"""Checks a whole model that is built with one set of sizes."""

from stridewise.backends import Backend
from stridewise.backends.catalogue import defects_of
from stridewise.backends.models import ModelCompiler
from stridewise.backends.patches import unchanged
from stridewise.backends.protocol import Unsupported
from stridewise.engine.attribution import cures_of, needed_among
from stridewise.engine.verdict import Outcome
from stridewise.models.cases import CaseCheck
from stridewise.models.counts import ModelCounts
from stridewise.models.request import Request
from stridewise.models.sizes import Drawn
from stridewise.models.tracing import ModelTrace, Summary
from stridewise.models.whole.explaining import Explanation, has_signature_of
from stridewise.models.whole.host import ModelHost, Target
from stridewise.models.whole.trials import Trials


class WholeCheck(CaseCheck):
    """Compares eager PyTorch with the oracle on a model's Cases, then the compiled model with eager."""

    def __init__(self, request: Request, backend: Backend, compiler: ModelCompiler, counts: ModelCounts):
        super().__init__(request, compiler.eager, counts)
        counts.is_whole = True
        self._trials = Trials(ModelHost(request, backend, compiler))
        self._defects = defects_of(backend)

    def close(self) -> None:
        self._trials.close()

    def check_draw(self, sizes: Drawn) -> None:
        trials, counts, trace_error = self._trials, self.counts, None
        try:
            trace = self.request.trace_at(sizes)
        except Unsupported:
            raise
        except Exception as error:  # the worker's eager run will show whether it is the model's own
            counts.add_not_checked(f"eager PyTorch, since tracing the model raises {error!r}")
            trace, trace_error = ModelTrace.of((), (), Summary(0, 0)), error
        self.check_trace(trace, sizes, "So eager PyTorch, which judges the compiled model, is wrong itself.")

        allowed = [defect for defect in self._defects if defect.id in self.request.allow]
        curable = [defect for defect in allowed if defect.cure and not trials.misfit(defect.cure)]
        of_compiler = tuple(defect for defect in curable if "torch" not in defect.backends)
        target = Target(sizes, patches=tuple(cures_of([each for each in curable if each not in of_compiler])))
        result = trials.run(target)
        outcome = result.verdict.outcome
        if result.eager_failed:
            detail = f"{result.verdict}\n{result.verdict.detail}"
            raise trace_error or RuntimeError(f"the model fails in the worker: {detail}")
        # Any patch switches the compile caches off, so a stale cache would pass for an allowed defect.
        if result.verdict.failed and of_compiler and trials.run(target, unchanged).verdict.failed:
            result = trials.run(target, *cures_of(of_compiler))
            outcome = Outcome.KNOWN if result.passed else result.verdict.outcome
        if outcome is Outcome.KNOWN:
            needed = needed_among(of_compiler, lambda some: trials.run(target, *cures_of(some)).passed)
            counts.add_allowed(*(defect.id for defect in needed))
        elif incurable := [each for each in allowed if has_signature_of(each, result, trace, trials)]:
            outcome = Outcome.UNSUPPORTED
            counts.add_not_checked(f"the whole model: {incurable[0].id} has no cure")
        elif result.verdict.failed:
            suspects = [defect for defect in self._defects if defect not in allowed]
            explanation = Explanation(trials, target, result, cures_of(of_compiler))
            raise explanation.mismatch(suspects, trace, *counts.not_checked)
        elif outcome is Outcome.UNSUPPORTED:
            counts.add_not_checked(f"the whole model: {result.verdict.message}")
        counts.add_not_checked(*result.not_compared)
        counts[outcome] += 1
