"""Lists the packages. pyproject.toml holds everything else.

src/stridewise has links to three folders at the top level. An unpacked zip archive, or a checkout without
support for links, has small text files in their place, so those folders are then named directly.
"""

from pathlib import Path

from setuptools import find_namespace_packages, setup


def find_packages(folder):
    """List the packages, and with them the folders that hold only data, such as the pinned Cases."""
    return find_namespace_packages(folder, exclude=["*__pycache__"])


packages, folders = find_packages("src"), {"": "src"}
for name in ("oracle", "strategies", "backends"):
    if not Path("src", "stridewise", name).is_dir():
        folders[f"stridewise.{name}"] = name
        packages += [f"stridewise.{name}", *(f"stridewise.{name}.{inner}" for inner in find_packages(name))]

setup(packages=packages, package_dir=folders)
