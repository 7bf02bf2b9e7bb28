"""Runs a command as if the machine had an NVIDIA GPU of the given compute capability.

    python tests/support/stand_in_driver/run.py 75 stridewise run --backend=tvm-cuda --require-device

TVM's CUDA runtime and NVRTC are the real ones. The driver is driver.cc, which runs the kernels on the CPU.
This tests Stridewise's side of the path for a GPU, and says nothing about a card.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from stridewise.backends.emulators.cuda import native
from stridewise.backends.emulators.cuda.cache import load_cached
from stridewise.backends.emulators.cuda.host_compiler import host_compiler
from stridewise.backends.emulators.cuda.runtime import RUNTIME_FLAGS

HERE = Path(__file__).resolve().parent
# TVM's CUDA runtime asks for this library, and for symbols of a version of the same name.
RUNTIME = "libcudart.so.13"


def install_driver(folder):
    """Put one library into the folder, under the names of both CUDA's runtime and its driver."""
    compiler = host_compiler()
    flags = [*RUNTIME_FLAGS, f"-Wl,-soname,{RUNTIME},--default-symver"]

    def build(output):
        headers = Path(native.__file__).parent
        compiler.run([*flags, f"-I{headers}", str(HERE / "driver.cc"), "-ldl", "-o", str(output)])

    sources = [(HERE / name).read_text(encoding="utf-8") for name in ("driver.cc", "device.h")]
    inputs = [compiler.identity, *flags, *sources, *native.native_sources().values()]
    load_cached(inputs, ".so", build, lambda library: shutil.copy(library, folder / RUNTIME))
    (folder / "libcuda.so.1").symlink_to(RUNTIME)


def environment_with_driver(folder, architecture):
    """The variables under which a process finds the driver in `folder`, and sitecustomize.py."""
    environment = os.environ | {"STAND_IN_ARCHITECTURE": str(architecture), "STAND_IN_FOLDER": str(folder)}
    for variable, first in (("LD_LIBRARY_PATH", folder), ("PYTHONPATH", HERE)):
        environment[variable] = os.pathsep.join(filter(None, [str(first), os.environ.get(variable)]))
    return environment


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("architecture", type=int, help="75 for compute capability 7.5")
    parser.add_argument("command", nargs=argparse.PARSER)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="stand-in-driver-") as folder:
        install_driver(Path(folder))
        return subprocess.call(arguments.command, env=environment_with_driver(folder, arguments.architecture))


if __name__ == "__main__":
    sys.exit(main())
