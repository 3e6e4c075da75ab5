"""The code that docs/recipes.md shows, and the npm packages that some of it needs."""

import os
import re
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]
_SECTIONS = re.split(r"^## ", (PROJECT / "docs" / "recipes.md").read_text("utf-8"), flags=re.MULTILINE)


def recipe(heading, language):
    (section,) = (text for text in _SECTIONS if text.startswith(heading + "\n"))
    (code,) = re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)
    return code


def node_modules_with(package):
    folder = os.environ.get("FAREBOX_TEST_NODE_MODULES")
    if not folder or not (Path(folder) / package).is_dir():
        pytest.skip(f"FAREBOX_TEST_NODE_MODULES names no directory with {package}")
    return Path(folder).resolve()
