"""Draws the manual's pictures into docs/images, from the code of its pages.

python -m docs.make_images                  # every page
python -m docs.make_images trends seasons   # some pages
"""

import sys
import tempfile
from pathlib import Path

from PIL import Image

from docs.run_pages import DOCS, pages, run_page

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for page in pages():
            if "savefig" in page.read_text("utf-8") and page.stem in (sys.argv[1:] or [page.stem]):
                run_page(page, Path(scratch))
        for picture in Path(scratch).glob("*.png"):
            with Image.open(picture) as image:  # a palette makes it a third of the size
                image.convert("RGB").quantize(255).save(DOCS / "images" / picture.name, optimize=True)
