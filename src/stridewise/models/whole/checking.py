"""The verdict on a whole model at one draw of its sizes."""

from stridewise.backends.catalogue import defects_of
from stridewise.backends.protocol import Unsupported
from stridewise.engine.attribution import cures_of
from stridewise.engine.verdict import Outcome
from stridewise.models.building import Request
from stridewise.models.cases import CaseCheck
from stridewise.models.counts import ModelCounts
from stridewise.models.sizes import Drawn
from stridewise.models.tracing import ModelTrace, Summary
from stridewise.models.whole.explaining import Explanation, is_signature_of
from stridewise.models.whole.host import Target
from stridewise.models.whole.reporting import Reporter
from stridewise.models.whole.trials import Trials

_EAGER_IS_WRONG = "So eager PyTorch, by which the compiled model is judged, is wrong itself."


class WholeCheck:
    """Judges eager PyTorch by the oracle, on the model's Cases, and then the compiled model by eager."""

    def __init__(self, request: Request, trials: Trials) -> None:
        self._request, self._trials = request, trials
        self._on_eager = CaseCheck(request, trials.host.compiler.eager)
        self._defects = defects_of(trials.host.backend)

    def _vouch_for_eager(self, sizes: Drawn) -> tuple[ModelTrace, Exception | None]:
        """Run the model's Cases on eager. Returns the trace, or an empty one and the error of tracing."""
        try:
            trace = self._request.trace_at(sizes)
        except Unsupported:
            raise
        except Exception as error:  # the worker's eager run will show whether it is the model's own
            return ModelTrace.of((), (), Summary(0, 0)), error
        self._on_eager.judge_trace(trace, sizes)
        if self._on_eager.findings:
            raise self._on_eager.mismatch(self._request.ranges, self._request.shrink_time, _EAGER_IS_WRONG)
        return trace, None

    def check_draw(self, sizes: Drawn, counts: ModelCounts) -> None:
        """Check the model at these sizes. Adds to the counts, or raises Mismatch."""
        trials, (trace, trace_error) = self._trials, self._vouch_for_eager(sizes)
        allowed = [defect for defect in self._defects if defect.id in self._request.allow]
        curable = [defect for defect in allowed if defect.cure and not trials.misfit(defect.cure)]
        of_compiler = [defect for defect in curable if "torch" not in defect.backends]
        target = Target(sizes, patches=tuple(cures_of([each for each in curable if each not in of_compiler])))
        result = trials.run(target)
        if result.eager_failed:
            verdict = result.verdict
            raise trace_error or RuntimeError(f"the model fails in the worker: {verdict}\n{verdict.detail}")
        counts.add_draw(sizes, trace.summary)
        counts.add_not_checked(*self._on_eager.undefined)
        if trace_error:
            counts.add_not_checked(
                f"NOT CHECKED: eager PyTorch, since tracing the model raises {trace_error!r}"
            )

        needs_cures = result.verdict.failed and bool(of_compiler)
        if needs_cures:
            result = trials.run(target, *cures_of(of_compiler))
            counts.allowed = tuple(dict.fromkeys(defect.id for defect in of_compiler))
        outcome, not_compared = result.verdict.outcome, result.comparison.not_compared
        if incurable := [
            each.id for each in allowed if is_signature_of(each, result, trace, trials.environment)
        ]:
            outcome, not_compared = Outcome.UNSUPPORTED, [f"the whole model: {incurable[0]} has no cure"]
        elif result.verdict.failed:
            explanation = Explanation(trials, target, result, cures_of(of_compiler))
            explanation.find_defects([defect for defect in self._defects if defect not in allowed], trace)
            raise Reporter(self._request, explanation, trials.host.name).mismatch(*self._on_eager.undefined)
        elif outcome is Outcome.UNSUPPORTED:
            not_compared = [f"the whole model: {result.verdict.message}"]
        counts.add_not_checked(*(f"NOT CHECKED: {line}" for line in not_compared))
        counts[Outcome.KNOWN if needs_cures and outcome is Outcome.PASS else outcome] += 1
