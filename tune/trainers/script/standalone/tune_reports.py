"""Send values to tune from inside a script's process.

The modules in this folder run under the script's own Python, which may be old and may not have tune.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def params() -> dict[str, Any]:
    return dict(json.loads(Path(os.environ["TUNE_PARAMS"]).read_text()))


def report(**fields: Any) -> None:
    with Path(os.environ["TUNE_REPORTS"]).open("ab", buffering=0) as file:
        file.write(json.dumps(fields).encode() + b"\n")


def plain(value: Any) -> Any:
    """A tensor or one of NumPy's scalars becomes a number, and whatever is no number becomes None."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    try:
        return (
            None
            if isinstance(value, (str, bytes))
            else float(value.item() if hasattr(value, "item") else value)
        )
    except Exception:
        return None
