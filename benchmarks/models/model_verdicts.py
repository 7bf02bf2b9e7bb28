"""Compares `check_model`'s verdicts on ordinary modules with a truth from the frameworks alone.

Run as `python -m benchmarks model_verdicts`. It exits with 1 for a miss or a false alarm.
"""

import argparse
import sys
import warnings
from collections import Counter

import torch
from torch.utils._pytree import tree_leaves

import stridewise
from benchmarks.models.ordinary_modules import MODULES

CALLS = 3
# In float32 a right model is nearer to eager than the first figure, and a wrong one beyond the second.
SURELY_RIGHT, SURELY_WRONG = 1e-4, 1e-2


def observed(build, backend):
    """The results, inputs, buffers and gradients after each call. Without a backend, it runs eagerly."""
    torch.manual_seed(1)
    model, example = build()
    for buffer in model.buffers():
        if buffer.is_floating_point() and not buffer.any():
            buffer.uniform_(0.5, 1)
    calls = [build()[1] for _ in range(CALLS)]
    function, seen = model, []
    if backend == "torch-inductor":
        torch.compiler.reset()
        function = torch.compile(model)
    elif backend == "onnxruntime":
        function = torch.onnx.export(model, example, verbose=False)
    for args in calls:
        needs_gradients = model.training or any(each.requires_grad for each in args)
        with torch.set_grad_enabled(needs_gradients):
            results = tree_leaves(function(*args))
            if needs_gradients:
                sum(
                    (each * torch.arange(each.numel()).view_as(each).cos()).sum() for each in results
                ).backward()
        gradients = [each.grad for each in (*args, *model.parameters()) if each.grad is not None]
        tensors = [*results, *args, *model.buffers()]
        tensors += [torch.cat([each.flatten() for each in gradients])] if gradients else []
        seen += [each.detach().double().clone() for each in tensors]
    return seen


def is_wrong(build, backend) -> bool:
    expected = observed(build, None)
    try:
        got = observed(build, backend)
    except Exception:
        return True
    if [each.shape for each in got] != [each.shape for each in expected]:
        return True
    errors = [
        float(
            ((ours - theirs).abs().nan_to_num(torch.inf) * (ours != theirs)).max()
            / theirs.abs().max().clamp(1e-30)
        )
        for ours, theirs in zip(got, expected, strict=True)
    ]
    if SURELY_RIGHT < max(errors) < SURELY_WRONG:
        raise ValueError(f"an error of {max(errors)} could be rounding or a fault")
    return max(errors) >= SURELY_WRONG


def verdict(build, backend, explain: bool) -> tuple[bool, str]:
    """Whether `check_model` fails the model, and what it adds to that."""
    limits = {} if explain else {"shrink_time": 0, "failures_dir": None}
    try:
        counts = stridewise.check_model(build, backend, **limits)
    except stridewise.Mismatch as mismatch:
        if explain:
            print(mismatch, file=sys.stderr)
        if mismatch.verdict is None:
            raise
        return True, ", ".join(mismatch.known) or mismatch.verdict.symptom
    return False, "; ".join(counts.not_checked)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="of modules in ordinary_modules.py; by default all")
    parser.add_argument("--explain", action="store_true", help="print each failure's whole explanation")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    tally = Counter()
    print("| module | backend | truth | check_model | |\n|---|---|---|---|---|")
    for name in options.names or MODULES:
        backend, build = MODULES[name]
        truth = is_wrong(build, backend)
        fails, remark = verdict(build, backend, options.explain)
        tally[truth, fails] += 1
        cells = (name, backend, "wrong" if truth else "right", "fails" if fails else "passes", remark)
        print(f"| {' | '.join(cells)} |", flush=True)
    misses, false_alarms = tally[True, False], tally[False, True]
    print(f"\nOf {tally[True, True] + misses} wrong modules, {misses} were missed.")
    print(f"Of {tally[False, False] + false_alarms} right ones, {false_alarms} got a false alarm.")
    sys.exit(1 if misses or false_alarms else 0)


if __name__ == "__main__":
    main()
