"""Faulty compilers of programs with views and writes."""

from itertools import combinations

import torch

from planted.catalogue import program_bug, ramp
from planted.interpreter import Interpreter, on_storage, shares_storage, snapshot, writes
from stridewise import oracle
from stridewise.case import Ref
from stridewise.case.operations import Kind


def _returning(*values):
    return values[-1]


class _SeparatedInputs(Interpreter):
    """Works on a private copy of each input, and copies the changed ones back at the end."""

    def applies(self):
        raise NotImplementedError

    def enter(self):
        self.private = {name: snapshot(x) for name, x in self.inputs.items()} if self.applies() else {}
        self.entry = {name: (x.detach(), snapshot(x)) for name, x in self.private.items()}
        self.tensors.update(self.private)

    def leave(self):
        homes = {}
        for name, (now, before) in self.entry.items():
            storage = self.inputs[name].untyped_storage()
            homes[now.untyped_storage().data_ptr()] = storage
            whole_now, whole_before, whole = (
                torch.empty(0, dtype=torch.uint8).set_(s)
                for s in (now.untyped_storage(), before.untyped_storage(), storage)
            )
            whole.copy_(torch.where(whole_now != whole_before, whole_now, whole))
        return [
            on_storage(y, homes.get(y.untyped_storage().data_ptr(), y.untyped_storage()))
            for y in super().leave()
        ]


def _write_then_read(a, b):
    a.add_(10)
    return b * 2


@program_bug(_write_then_read, ramp(4), lambda t: [t[:3], t[1:]])
class InputAliasingIgnored(_SeparatedInputs):
    def applies(self):
        return True


@program_bug(_write_then_read, ramp(4), lambda t: [t[:3], t[1:]])
class AliasingDetectedByEqualPointers(_SeparatedInputs):
    def applies(self):
        return len({x.data_ptr() for x in self.inputs.values()}) == len(self.inputs)


@program_bug(_write_then_read, ramp(4), lambda t: [t[:2], t[1:3]])
class OverlapTestMissesOneSharedElement(_SeparatedInputs):
    def applies(self):
        def last(view):
            return view.offset + sum((n - 1) * s for n, s in zip(view.shape, view.strides, strict=True))

        pairs = [(a, b) for a, b in combinations(self.case.inputs, 2) if a.buffer == b.buffer]
        return all(last(a) <= b.offset or last(b) <= a.offset for a, b in pairs)


@program_bug(_write_then_read, ramp(6), lambda t: [t[:3], t[1:4]], lambda t: [t[:3], t[3:]])
class GraphOfTheFirstCallReused(_SeparatedInputs):
    def applies(self):
        return self.case.first_call not in (None, self.case.inputs)


@program_bug(lambda x: _returning(y := x.clone(), x.add_(1), y + 1), ramp(2))
class CloneOfAnInputDropped(Interpreter):
    def execute(self, step):
        super().execute(step)
        if (
            step.op == "clone"
            and step["input"].name in self.inputs
            and step.results[0] not in self.case.outputs
        ):
            x, y = self.target(step), self.tensors[step.results[0]]
            self.tensors[step.results[0]] = x.detach() if x.stride() == y.stride() else y


@program_bug(lambda x: x * 1, ramp(2))
class TimesOneFolded(Interpreter):
    op, neutral = "mul", 1

    def execute(self, step):
        super().execute(step)
        if step.op == self.op and step["other"] == self.neutral:
            x, y = self.target(step), self.tensors[step.results[0]]
            self.tensors[step.results[0]] = x.detach() if x.dtype == y.dtype else y


@program_bug(lambda x: x + 0, ramp(2))
class PlusZeroFolded(TimesOneFolded):
    op, neutral = "add", 0


@program_bug(lambda x: x.flip((0,)), ramp(1, 2))
class FlipOfUnitAxesFolded(Interpreter):
    def execute(self, step):
        super().execute(step)
        if step.op == "flip" and all(
            self.target(step).shape[dim] == 1 for dim in step["dims"] if self.target(step).ndim
        ):
            self.tensors[step.results[0]] = self.target(step).detach()


@program_bug(lambda x: x.t().contiguous().add_(10), ramp(2, 2))
class ContiguousNeverCopies(Interpreter):
    def execute(self, step):
        super().execute(step)
        if step.op == "contiguous" and 0 not in self.target(step).stride():
            self.tensors[step.results[0]] = self.target(step)


@program_bug(lambda x: x[:, ::2].reshape(-1).add_(10), ramp(2, 4))
class ReshapeOfAStridedViewAlwaysCopies(Interpreter):
    def execute(self, step):
        super().execute(step)
        if step.op in ("reshape", "flatten") and not self.target(step).is_contiguous():
            self.tensors[step.results[0]] = snapshot(self.tensors[step.results[0]])


@program_bug(lambda x: x.diagonal(1).zero_(), ramp(3, 3))
class OffsetDiagonalNotScatteredBack(Interpreter):
    def execute(self, step):
        lost = writes(step) and any(
            s.op == "diagonal" and s["offset"] for s in self.view_chain(step["input"])
        )
        (self.lose if lost else super().execute)(step)


@program_bug(lambda x: x.t()[1:][0].zero_(), ramp(3, 3))
class WriteLostThroughThreeViews(Interpreter):
    def execute(self, step):
        lost = writes(step) and len(self.view_chain(step["input"])) >= 3
        (self.lose if lost else super().execute)(step)


@program_bug(lambda x: x.split(2)[1].zero_(), ramp(3))
class WriteToAShortLastPieceLost(Interpreter):
    def execute(self, step):
        maker = self.producer(step["input"]) if writes(step) else None
        pieces = [self.tensors[name] for name in maker.results] if maker else []
        lost = len(pieces) > 1 and self.target(step).shape != pieces[0].shape
        (self.lose if lost else super().execute)(step)


@program_bug(lambda x: x.unfold(0, 1, 2).add_(10), ramp(4))
class WriteThroughUnfoldZeroesTheGaps(Interpreter):
    def execute(self, step):
        super().execute(step)
        maker = self.producer(step["input"]) if writes(step) else None
        if maker and maker.op == "tensor_unfold" and 0 not in self.target(maker).stride():
            written = self.target(step).clone()
            self.target(maker).zero_()
            self.target(step).copy_(written)


@program_bug(lambda x: x[2:].as_strided((2,), (1,)), ramp(5))
class AsStridedForgetsTheInheritedOffset(Interpreter):
    def execute(self, step):
        forgets = step.op == "as_strided" and step["storage_offset"] is None
        super().execute(step.with_arguments(storage_offset=0) if forgets else step)


@program_bug(lambda x: _returning(v := x[1:], x.add_(1), x.mul_(2), v + 1), ramp(3))
class ViewRefreshedOnlyAfterTheFirstWrite(Interpreter):
    def execute(self, step):
        earlier = [s for s in self.done if writes(s) and shares_storage(self.target(s), self.target(step))]
        if writes(step) and earlier:
            self.before = {
                name: snapshot(x)
                for name, x in self.tensors.items()
                if self.producer(Ref(name)) and name != step["input"].name
            }
        stale = getattr(self, "before", {}) if step.operation.kind is Kind.COPY else {}
        self.execute_on(step, **{name: stale[name] for name in step.operands if name in stale})


@program_bug(lambda x: (x + 1, x.mul_(2), x + 1), ramp(2))
class CommonSubexpressionReusedAcrossAWrite(Interpreter):
    def execute(self, step):
        super().execute(step)
        twin = next((s for s in self.done if (s.op, s.arguments) == (step.op, step.arguments)), None)
        if twin and step.operation.kind is Kind.COPY:
            self.tensors[step.results[0]] = snapshot(self.tensors[twin.results[0]])


@program_bug(lambda x: _returning(y := x.neg(), x.zero_(), y), ramp(2))
class PointwiseResultComputedAfterAWrite(Interpreter):
    def leave(self):
        written = {step["input"].name for step in self.done if step.operation.in_place}
        for step in self.done:
            if step.op in ("neg", "relu", "mul") and not written & set(step.results):
                super().execute(step)
        return super().leave()


@program_bug(lambda x: x[1:].copy_(x[:-1].clone()), ramp(20))
class CloneFusedIntoALongShiftedCopy(Interpreter):
    """Loads run 16 elements ahead of stores, which hides the overlap in short tensors."""

    def execute(self, step):
        maker = self.producer(step["src"] if step.op == "copy_" else step.arguments.get("value"))
        if not (writes(step) and maker and maker.op == "clone"):
            return super().execute(step)
        source, before = self.target(maker), self.tensors[maker.results[0]]
        fused = (
            shares_storage(source, self.target(step)) and source.numel() > 16 and torch.equal(source, before)
        )
        super().execute(step)
        if fused:
            late = torch.arange(source.numel()).view(source.shape) >= 16
            self.execute_on(step, **{maker.results[0]: torch.where(late, source, before)})


@program_bug(lambda x: _returning(x[0].fill_(7), x[1].fill_(8)), ramp(2, 2))
class EarlierFillOfTheSameStorageTakenForDead(Interpreter):
    def enter(self):
        self.undo = None

    def execute(self, step):
        if step.op in ("fill_", "zero_", "copy_"):
            target = self.target(step)
            if self.undo and shares_storage(self.undo[0], target) and self.undo[0].shape == target.shape:
                self.undo[0].copy_(self.undo[1])
            self.undo = (target, target.clone()) if 0 not in target.stride() else None
        elif step.operation.kind is not Kind.VIEW:
            self.undo = None
        super().execute(step)


@program_bug(
    lambda x, positions: x.index_put_((positions,), x + 1, accumulate=True),
    ramp(2),
    lambda t: [t, oracle.tensor([0, 0])],
)
class RepeatedIndicesAccumulateOnce(Interpreter):
    def execute(self, step):
        if step.op != "index_put_" or not step["accumulate"]:
            return super().execute(step)
        name, target = step["input"].name, self.target(step)
        added = torch.zeros_like(target)
        self.execute_on(step.with_arguments(accumulate=False), **{name: added})
        target.add_(added)


@program_bug(lambda x: x[::2].add_(x[1::2], alpha=2), ramp(4))
class AlphaLostWhenWritingThroughAView(Interpreter):
    def execute(self, step):
        lost = step.op in ("add_", "sub_") and self.view_chain(step["input"])
        super().execute(step.with_arguments(alpha=1) if lost else step)


@program_bug(lambda x: _returning(x.add_(1), x.sub(1)), ramp(4), lambda t: [t[::2]])
class StridedInputNotCopiedBackUnlessReturned(Interpreter):
    def leave(self):
        outputs = super().leave()
        fresh = Interpreter(self.case)
        for view in self.case.inputs:
            base = self.bases[view.buffer]
            if not fresh.inputs[view.name].is_contiguous() and not any(
                shares_storage(base, y) for y in outputs
            ):
                base.copy_(fresh.bases[view.buffer])
        return outputs


@program_bug(lambda x: _returning(y := x + 1, (y, y[0])), ramp(2, 2))
class OutputsThatShareAnIntermediateAreSeparated(Interpreter):
    def leave(self):
        return [
            y if any(shares_storage(y, base) for base in self.bases) else y.clone() for y in super().leave()
        ]


@program_bug(lambda x: x.slice_scatter(x[:1] * 3, 0, 1, 2), ramp(2))
class ScatterReinplacedIntoALiveInput(Interpreter):
    def execute(self, step):
        super().execute(step)
        if (
            step.op.endswith("_scatter")
            and step["input"].name in self.inputs
            and self.target(step).is_contiguous()
        ):
            self.target(step).copy_(self.tensors[step.results[0]])


@program_bug(lambda x: _returning(y := x.clone(), y.transpose_(0, 1), y + 1), ramp(2, 2))
class InPlaceTransposeOfASquareSkipped(Interpreter):
    def execute(self, step):
        shape = self.target(step).shape
        if not (step.op == "transpose_" and shape and shape[step["dim0"]] == shape[step["dim1"]]):
            super().execute(step)
