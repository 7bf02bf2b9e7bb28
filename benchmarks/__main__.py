"""Runs a benchmark: `python -m benchmarks NAME [ARGUMENT ...]`. Without a name, it lists them."""

import ast
import runpy
import sys
from itertools import groupby
from pathlib import Path


def find_benchmarks() -> dict[str, Path]:
    """Return the scripts by name. The other files of their folders are what they import."""
    files = sorted(Path(__file__).parent.glob("*/*.py"))
    return {file.stem: file for file in files if 'if __name__ == "__main__":' in file.read_text("utf-8")}


def summary(file: Path) -> str:
    """Return the first line of a file's docstring, without importing the frameworks that it needs."""
    return ast.get_docstring(ast.parse(file.read_text("utf-8"))).splitlines()[0]


def main() -> None:
    benchmarks = find_benchmarks()
    if sys.argv[1:] in ([], ["-h"], ["--help"]):
        print("usage: python -m benchmarks NAME [ARGUMENT ...]")
        for folder, files in groupby(benchmarks.values(), lambda file: file.parent):
            print(f"\n{folder.name}: {summary(folder / '__init__.py')}")
            for file in files:
                print(f"  {file.stem:<24} {summary(file)}")
        return
    name = sys.argv.pop(1)
    if name not in benchmarks:
        sys.exit(f"there is no benchmark {name!r}; `python -m benchmarks` lists them")
    runpy.run_module(f"benchmarks.{benchmarks[name].parent.name}.{name}", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
