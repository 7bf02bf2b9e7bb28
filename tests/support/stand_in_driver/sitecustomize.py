"""Makes TVM hand the stand-in driver kernels that it can run, once NVRTC has compiled them for the GPU.

Python imports this file in each process that run.py starts, and so in Stridewise's workers too.
"""

import functools
import hashlib
import os
import re
import sys
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path


def image_for_the_driver(cuda):
    """What takes the place of a cubin: the path of the emulator's library, and the name of each kernel."""
    from stridewise.backends.tvm.cuda_emulator.kernels import module_of

    names = list(dict.fromkeys(re.findall(r"__global__ void (?:__launch_bounds__\(.*?\) )?(\w+)", cuda)))
    return bytearray("\n".join([module_of(cuda, names).with_library(str), *names]).encode() + b"\0")


def compile_for_both(compile_for_gpu, cuda, *arguments, **options):
    # Each new worker compiles the same trial kernel, and an experiment often the same source.
    accepted = Path(os.environ["STAND_IN_FOLDER"], hashlib.sha256(cuda.encode()).hexdigest())
    if not accepted.exists():
        compile_for_gpu(cuda, *arguments, **options)
        accepted.touch()
    return image_for_the_driver(cuda)


class CompilerLoader(SourceFileLoader):
    """Imports tvm.support.nvcc as usual, and then wraps its compiler."""

    @classmethod
    def find_spec(cls, name, path, target=None):
        if name != "tvm.support.nvcc":
            return None
        spec = PathFinder.find_spec(name, path)
        spec.loader = cls(name, spec.origin)
        return spec

    def exec_module(self, module):
        super().exec_module(module)
        module.compile_cuda = functools.partial(compile_for_both, module.compile_cuda)


sys.meta_path.insert(0, CompilerLoader)
