"""python docs/pictures.py: run the gallery's examples, and keep the pictures that their pages show."""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

if __name__ == "__main__":
    for page in sorted(Path(__file__).resolve().parent.glob("gallery/*.md")):
        text = page.read_text(encoding="utf-8")
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            exec("".join(re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)), {"__name__": "example"})
            for picture in re.findall(r"!\[.*\]\((.*)\)", text):
                shutil.copy(picture, page.parent)
