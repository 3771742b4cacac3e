"""Runs the Python blocks of the manual's pages, for the tests and for the figures."""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def pages():
    found = [DOCS.parent / "README.md", *sorted(DOCS.rglob("*.md"))]
    return [page for page in found if "_build" not in page.parts and BLOCK.search(page.read_text("utf-8"))]


def run_page(page, figures):
    """Run a page's blocks in one namespace and a scratch folder, and move the pictures to ``figures``."""
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    figures.mkdir(exist_ok=True)
    plt.switch_backend("Agg")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for block in BLOCK.finditer(text):
            blank_lines = "\n" * text.count(
                "\n", 0, block.start(1)
            )  # so that tracebacks give the page's line
            exec(compile(blank_lines + block[1], str(page), "exec"), namespace)
        plt.close("all")
        for picture in Path().glob("*.png"):
            shutil.move(picture, figures / picture.name)
