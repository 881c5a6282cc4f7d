"""The Python API, which docs/python-api.md describes. Each command calls it and prints the answer."""

import os

PathLike = str | os.PathLike[str]
