"""Finding GPUs and sharing them out. The driver is a few lines of C, so nothing here needs or uses a card."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from stridewise.backends import devices

GIB = 1 << 30
# Two GPUs: a T4 on PCI bus 1 with 3 GiB free, and an A100 on bus 2 whose free memory cannot be read.
DRIVER = r"""
#include <cstdlib>
#include <cstring>
extern "C" {
int cuInit(unsigned) { return atoi(getenv("INIT_STATUS")); }
int cuGetErrorName(int, const char** name) { *name = "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"; return 0; }
int cuDriverGetVersion(int* version) { *version = 12040; return 0; }
int cuDeviceGetCount(int* count) { *count = 2; return 0; }
int cuDeviceGet(int* device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char* name, int, int device) { strcpy(name, device ? "A100" : "T4"); return 0; }
int cuDeviceTotalMem_v2(size_t* bytes, int) { *bytes = 16ul << 30; return 0; }
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  *value = attribute == 75 ? 7 + device : attribute == 76 ? 5 * !device : attribute == 33 ? 1 + device : 0;
  return 0;
}
int nvmlInit_v2() { return 0; }
int nvmlDeviceGetHandleByPciBusId_v2(const char* id, void**) { return strcmp(id, "00000000:01:00.0"); }
int nvmlDeviceGetMemoryInfo(void*, unsigned long long* memory) { memory[1] = 3ul << 30; return 0; }
}
"""
ASK = """
import dataclasses, json
from stridewise.backends import devices
try:
    print(json.dumps([dataclasses.astuple(gpu) for gpu in devices.visible_gpus()]))
except devices.NoGpu as reason:
    print(json.dumps(str(reason)))
"""


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    """What `visible_gpus` gives, in a process that has this driver and whose cuInit returns `status`."""
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("needs Linux and g++")
    folder = tmp_path_factory.mktemp("driver")
    command = ["g++", "-shared", "-fPIC", "-x", "c++", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(command, input=DRIVER, text=True, check=True)
    shutil.copy(folder / "libcuda.so.1", folder / "libnvidia-ml.so.1")

    def ask(status):
        path = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
        environment = os.environ | {"LD_LIBRARY_PATH": path, "INIT_STATUS": str(status)}
        return json.loads(subprocess.check_output([sys.executable, "-c", ASK], env=environment))

    return ask


def test_each_gpu_is_described(ask):
    assert ask(0) == [[0, "T4", 75, 3 * GIB, 12040], [1, "A100", 80, 16 * GIB, 12040]]


@pytest.mark.parametrize(("status", "reason"), [(100, "no device"), (803, "SYSTEM_DRIVER_MISMATCH")])
def test_a_driver_that_offers_no_gpu_says_why(ask, status, reason):
    assert reason in ask(status)


def test_no_driver(monkeypatch):
    monkeypatch.setattr(devices, "_DRIVER", "libabsent.so.1")
    with pytest.raises(devices.NoGpu, match="no NVIDIA driver"):
        devices.visible_gpus()


def test_bfloat16_needs_compute_capability_8():
    missing = [devices.Gpu(0, "", architecture, GIB, 13000).missing_dtypes for architecture in (75, 80)]
    assert missing == [("bfloat16",), ()]


@pytest.mark.parametrize(
    ("free_gib", "listed", "taken", "max_workers"),
    [
        ([15.5], None, [None, None, None], 15),
        ([4, 4], None, ["0", "1", "0"], 8),
        ([4, 4], "3,GPU-ab", ["3", "GPU-ab", "3"], 8),
        ([9, 2], None, ["0", "1", "0"], 5),
        ([0.2, 3, 3], None, ["1", "2", "1"], 6),
        ([0.2, 0.6], None, ["1", "1", "1"], 1),
    ],
)
def test_workers_take_the_gpus_in_turn(monkeypatch, free_gib, listed, taken, max_workers):
    gpus = [devices.Gpu(number, "", 80, int(free * GIB), 13000) for number, free in enumerate(free_gib)]
    monkeypatch.setattr(devices, "visible_gpus", lambda: gpus)
    for worker_index, expected in enumerate(taken):
        monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": listed} if listed else {})
        assert devices.claim_gpu(worker_index)[1] == max_workers
        assert os.environ.get("CUDA_VISIBLE_DEVICES") == expected
