"""Writes the pages and the stubs that restate tables in the source: python docs/generate.py"""

import runpy
from pathlib import Path

DOCS = Path(__file__).parent
PAGES = {
    name: write
    for generator in ("generate_operations.py", "generate_defects.py", "generate_stubs.py")
    for name, write in runpy.run_path(str(DOCS / generator))["PAGES"].items()
}

if __name__ == "__main__":
    for name, write in PAGES.items():
        (DOCS / name).write_text(write(), encoding="utf-8")
