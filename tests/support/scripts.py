"""Runs a script in a fresh process that already has PyTorch loaded, which takes longer than most scripts."""

import multiprocessing
import os
import runpy
import subprocess
import sys


def _as_main(script):
    os.chdir(script.parent)
    for stream, suffix in ((sys.stdout, ".out"), (sys.stderr, ".err")):
        with script.with_suffix(suffix).open("w") as file:
            os.dup2(file.fileno(), stream.fileno())
    sys.argv = [script.name]
    runpy.run_path(script.name, run_name="__main__")


def run_with_torch_loaded(script):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "torch._dynamo", "torch._inductor.compile_fx"])
    process = context.Process(target=_as_main, args=(script,))
    process.start()
    process.join(600)
    process.kill()
    stdout, stderr = (script.with_suffix(suffix).read_text() for suffix in (".out", ".err"))
    return subprocess.CompletedProcess(script, process.exitcode, stdout, stderr)
