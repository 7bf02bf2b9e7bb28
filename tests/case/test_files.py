import copy
import json
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from planted_backends import Right
from sampling import sample

import stridewise
from stridewise import InvalidCase, load_case, oracle, save_case
from stridewise.case import DTYPES, files
from stridewise.oracle.interpreter import evaluate
from stridewise.strategies.properties import PROPERTIES

FORMAT_1 = Path(__file__).with_name("format-1.json")


def edited(change):
    record = json.loads(FORMAT_1.read_text())
    change(record)
    return json.dumps(record)


@pytest.mark.parametrize("prop", PROPERTIES, ids=lambda p: f"{p.family}-{p.name}")
def test_every_kind_of_case_round_trips(prop):
    for case in sample(prop.strategy(DTYPES, {"sync": (False, True)}), 16):
        assert files.loads(files.dumps(case)) == case


def test_bits_of_special_values_survive():
    values = np.array([0x7FC00001, 0xFF800000, 0x80000000, 1, 0x7FC00000], "uint32").view("float32")
    case = stridewise.trace(lambda x: x.clone(), values)
    assert files.loads(files.dumps(case)).buffers[0].data == values.tobytes()


def test_file_of_format_1_opens():
    expected = evaluate(load_case(FORMAT_1))
    assert expected.outputs[0].array.tolist() == [[[1, 4.5], [2, 5]]]
    assert expected.buffers[0].tolist() == [1, 2, 3, 4.5, 5, 6.5]


def test_file_of_format_2_opens():
    """Its second input shows the bits of the first."""
    expected = evaluate(load_case(FORMAT_1.with_name("format-2.json")))
    assert expected.buffers[0].tolist() == [2, 3, 4, 5]
    assert expected.outputs[0].array.tolist() == [0x40000001, 0x40400001, 0x40800001, 0x40A00001]


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: b"\xef\xbb\xbf" + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: json.dumps(json.loads(text), sort_keys=True, indent=3).encode(),
        lambda text: text.replace(".0,", ",").encode(),
    ],
    ids=["bom", "crlf", "utf-16", "reordered", "floats as integers"],
)
def test_spelling_changes_nothing(tmp_path, respell):
    (tmp_path / "case.json").write_bytes(respell(FORMAT_1.read_text()))
    assert load_case(tmp_path / "case.json") == load_case(FORMAT_1)


def program(*calls):
    """A file whose steps each take the result of the one before, from one element."""
    view = {"name": "v0", "buffer": 0, "offset": 0, "shape": [1], "strides": [1], "dtype": "int8"}
    steps = [
        {"op": op, "arguments": {"input": {"ref": f"v{n}"}, **arguments}, "results": [f"v{n + 1}"]}
        for n, (op, arguments) in enumerate(calls)
    ]
    buffers = [{"dtype": "int8", "values": [1]}]
    return json.dumps({"format": 1, "buffers": buffers, "inputs": [view], "steps": steps, "outputs": []})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (FORMAT_1.read_text()[:200], "cut short"),
        ("", "cut short"),
        ("[" * 100_000, "malformed"),
        ("[1]", "not a saved Case"),
        (edited(lambda r: r.update(format=3)), "format 3 is newer"),
        (edited(lambda r: r.pop("steps")), "'steps' is missing"),
        (edited(lambda r: r.update(outputs="v2")), "malformed"),
        (edited(lambda r: r["steps"][0].update(op="system")), "unknown op 'system'"),
        (edited(lambda r: r["steps"][0]["arguments"].update(index="print(1)")), "cannot be the index"),
        (edited(lambda r: r["steps"][0]["arguments"].update(input={"ref": "y"})), "not defined"),
        (edited(lambda r: r["steps"][0].update(results=["a; b"])), "cannot name a new result"),
        (edited(lambda r: r["inputs"][0].update(name="x\nprint(1)")), "cannot be the name"),
        (edited(lambda r: r["inputs"][0].update(offset=1)), "outside its buffer of 6"),
        (edited(lambda r: r["inputs"][0].update(strides=[3, -1])), "negative"),
        (edited(lambda r: r["inputs"][0].update(shape=[10**6] * 2, strides=[0, 0])), "exceeds the limit"),
        (edited(lambda r: r["buffers"][0].update(dtype="object")), "unknown dtype"),
        (edited(lambda r: r["buffers"][0].update(values=[None] * 6)), "no float32 value"),
        (edited(lambda r: r["steps"][-1]["arguments"].update(padding=[10**9])), "exceeds the limit"),
        (program(("index", {"index": [[[0], [0, 0]]]})), "cannot be the index"),
        (program(("index", {"index": [[10**30]]})), "cannot be the index"),
        (program(("view", {"shape": [1] * 100})), "100 axes"),
        (program(("expand", {"shape": [1 << 24]}), ("split", {"split_size": 1})), "16777216 results"),
    ],
    ids=lambda value: value[:25],
)
def test_bad_file_gets_one_line_and_no_large_allocation(tmp_path, text, cause):
    (tmp_path / "case.json").write_text(text)
    tracemalloc.start()
    try:
        with pytest.raises(InvalidCase, match=cause) as caught:
            load_case(tmp_path / "case.json")
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()
    assert "\n" not in str(caught.value)
    assert "case.json" in str(caught.value)


def test_results_are_limited_in_sum(tmp_path):
    (tmp_path / "case.json").write_text(program(("expand", {"shape": [1 << 24]}), *[("clone", {})] * 20))
    with pytest.raises(InvalidCase, match="sum of the results"):
        load_case(tmp_path / "case.json")


def test_what_is_saved_can_be_loaded(tmp_path):
    x, w = np.ones((1, 1, 128, 128), "f4"), np.ones((1, 1, 33, 33), "f4")
    save_case(case := stridewise.trace(oracle.conv_transpose, x, w), tmp_path / "case.json")
    assert load_case(tmp_path / "case.json") == case
    with pytest.raises(InvalidCase, match="exceeds the limit"):
        save_case(stridewise.trace(lambda x: x.expand(2000, 1, 128, 128), x), tmp_path / "case.json")


def test_file_beyond_the_limit_is_not_read(tmp_path):
    with open(tmp_path / "case.json", "wb") as file:
        file.truncate(files.MAX_FILE_BYTES + 1)
    with pytest.raises(InvalidCase, match="64 MiB"):
        load_case(tmp_path / "case.json")


def test_failed_write_leaves_the_old_file(tmp_path):
    save_case(load_case(FORMAT_1), tmp_path / "case.json")
    with pytest.raises(UnicodeEncodeError):
        files.write_atomically(tmp_path / "case.json", "\ud800")
    assert [path.name for path in tmp_path.iterdir()] == ["case.json"]
    assert stridewise.replay(load_case(tmp_path / "case.json"), Right()).outcome == "pass"


def test_a_case_cannot_be_changed_and_equals_its_copies():
    case = load_case(FORMAT_1).with_options(knob=1)
    for same in (case, copy.deepcopy(case), pickle.loads(pickle.dumps(case))):
        assert {case: "found"}[same] == "found"
        for mapping in (same.options, same.steps[0].arguments):
            with pytest.raises(TypeError, match="cannot be changed"):
                mapping["knob"] = 2
            with pytest.raises(TypeError, match="cannot be changed"):
                mapping.update(knob=2)
