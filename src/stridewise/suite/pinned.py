"""Reports whether a known defect's entry still describes the framework."""

from stridewise.engine.referee import Referee
from stridewise.engine.shrinker import Failure
from stridewise.engine.standing import Status
from stridewise.report.failures.record import failure_record
from stridewise.report.records import PinnedRecord


def check_entry(referee: Referee, record: PinnedRecord, *, with_cure: bool) -> None:
    """Run the pinned Cases and twin of the defect that `record` names, and write the result into `record`.

    With `with_cure`, the defect's cure is tested too. Otherwise only faults already found in it are reported.
    """
    executor, standings = referee.executor, referee.standings
    defect = next(defect for defect in standings.defects if defect.id == record["defect"])
    standing = standings.of(defect)
    record["status"], record["note"] = standing.status, standing.note
    record["remembered"] = standing.is_remembered
    find_fault = standings.cure_fault if with_cure else standings.cure_fault_so_far
    cure_fault = record["cure_fault"] = find_fault(defect) if standing.present else ""

    # A wrong entry fails the run only on the backends and versions that it lists.
    is_own = not defect.backends or executor.backend.name in defect.backends
    record["inherited"] = not is_own
    is_binding = is_own and defect.seen_on(executor.start().versions) and not defect.hardware_dependent
    if not standing.surprise:
        if is_binding and cure_fault:
            record["problem"] = f"The cure of {defect.id} does not work: {cure_fault}"
        return
    case, verdict = standing.surprise
    record["note"] = str(verdict)
    if standing.status is Status.TWIN_FAILS:
        twin = f"The twin of {defect.id}, which lacks its trigger,"
        record["problem"] = f"{twin} does not pass. The entry excuses nothing."
    elif is_binding and verdict.failed:
        record["problem"] = f"The pinned case of {defect.id} no longer fails as its entry says."
    elif is_binding:
        record["problem"] = f"A pinned case of {defect.id} passes on the versions that its entry lists."
    if "problem" in record and verdict.failed:
        record["failures"] = [failure_record(Failure(case, verdict), executor)]
