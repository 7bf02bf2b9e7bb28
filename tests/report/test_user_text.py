"""What a user's backend says stays text in a draft, a script and a page."""

import ast
import re
from dataclasses import replace

import planted_backends as planted

from stridewise.backends import Environment
from stridewise.engine.attribution import Attribution, Evidence
from stridewise.engine.judge import judge
from stridewise.engine.shrinker import Failure
from stridewise.engine.worker.executor import Executor
from stridewise.report import page
from stridewise.report.failures.draft import draft_report
from stridewise.report.failures.record import failure_record
from stridewise.report.summary import Report
from stridewise.suite.recording import backend_record

MARKUP = '<img src=x> *pass* ``` """\n\n# marked()\rmarked()\n[link](https://example.org)'


class Wordy(planted.Wrong):
    name = MARKUP

    def start(self):
        return Environment(MARKUP, {MARKUP: MARKUP}, emulated=True, why_emulated=MARKUP)


def test_markup_in_names_stages_and_causes_stays_text():
    executor, case = Executor(Wordy()), planted.unfold_case()
    defect = replace(planted.STRIDE_DEFECT, cause=MARKUP, upstream=f"https://example.org/{MARKUP}")
    verdict = replace(judge(executor, case), message=MARKUP)
    failure = Failure(case, verdict, Attribution((defect,), Evidence.CURE), stage=MARKUP)
    record = failure_record(failure, executor)

    draft = record["draft"] = draft_report(failure, record, executor, {MARKUP: verdict})
    outside_blocks = re.sub(r"(?ms)^(`{3,})\w*\n.*?^\1$", "", draft)
    outside_code = re.sub(r"(?<!`)(`+)(?!`).*?(?<!`)\1(?!`)", "", outside_blocks)
    assert "<img" in outside_blocks.partition("## Stage")[2].partition("## Backends")[0]
    assert not re.search(r"[<*\[]|marked", outside_code)

    names = {node.id for node in ast.walk(ast.parse(record["script"])) if isinstance(node, ast.Name)}
    assert "run" in names
    assert "marked" not in names

    report = Report()
    result = {"backend": MARKUP, "family": MARKUP, "property": MARKUP, "failures": [record]}
    about = backend_record(executor.start(), [defect], None)
    report.add({"job": "", "backend": MARKUP, "about": about, "result": result})
    assert "&lt;img" in page.render(report)
    assert "<img" not in page.render(report)
