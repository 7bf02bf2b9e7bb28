"""The export for a real GPU, replayed in the emulator itself."""

import ast
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from benchmarks.gpu import replay_on_gpu
from benchmarks.gpu.emulator_against_gpu import Exporter, export, run_in_emulator
from stridewise import oracle, trace

pytest.importorskip("tvm")


def counting(*shape):
    return oracle.tensor(np.arange(np.prod(shape), dtype=np.float32).reshape(shape))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    symbolic = trace(lambda x: oracle.unfold(x, (2,)), counting(1, 1, 4)).with_options(symbolic=True)
    export(folder, {"unfold": symbolic, "stray": trace(oracle.conv_transpose, *[counting(1, 1, 2)] * 2)})
    return folder


@pytest.fixture(scope="module")
def replay(folder):
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(1, context, initializer=Exporter(folder).start) as pool:
        yield lambda name: pool.submit(replay_on_gpu.replay, folder, name, run_in_emulator).result()


def test_the_export_replays_to_the_recorded_results(folder, replay):
    launches = json.loads((folder / "unfold.json").read_text())
    assert any("value" in argument for launch in launches for argument in launch["arguments"])
    assert replay("unfold") == ["same bits"] * len(launches)
    assert replay("stray") == ["not run; the emulator found: out-of-bounds write"]


def test_another_result_shows(folder, replay):
    (folder / "changed.json").write_text((folder / "unfold.json").read_text())
    (folder / "changed.cu").write_text((folder / "unfold.cu").read_text())
    arrays = dict(np.load(folder / "unfold.npz"))
    for key in arrays:
        if key.endswith(".after"):
            arrays[key][0] ^= 1
    np.savez(folder / "changed.npz", **arrays)
    assert set(replay("changed")) == {"other bits"}


def test_only_nans_count_as_alike():
    content = np.array([np.nan, -np.nan, np.inf, 1], np.float16).view(np.uint8)
    assert replay_on_gpu.nan_bytes(content, "half").tolist() == [True] * 4 + [False] * 4
    assert not replay_on_gpu.nan_bytes(content, "short").any()


def test_the_gpu_half_imports_neither_stridewise_nor_tvm(folder):
    nodes = list(ast.walk(ast.parse((folder / "replay_on_gpu.py").read_text())))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert {module.partition(".")[0] for module in modules} - sys.stdlib_module_names == {"cupy", "numpy"}
