"""The templates of all our pages, and the files that they share."""

import importlib.resources
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2

from tune.core.text import duration, number, printable

ASSETS = Path(__file__).with_name("assets")
_environment = jinja2.Environment(
    loader=jinja2.PackageLoader("tune.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
_environment.filters |= {
    "number": number,
    "duration": duration,
    "printable": printable,
    "lines": lambda text: "\n".join(map(printable, text.expandtabs().strip("\n").splitlines())),
    "count": "{:,}".format,
}


def asset_path(name: str) -> Path:
    if name == "plotly.js":
        return Path(str(importlib.resources.files("plotly") / "package_data" / "plotly.min.js"))
    return ASSETS / name


def render(template: str, live: bool = False, **values: Any) -> bytes:
    """A live page links to its style and scripts. Any other holds them."""
    text = _environment.get_template(f"{template}.html.jinja").render(
        live=live, now=datetime.now(UTC), asset=lambda name: asset_path(name).read_text("utf-8"), **values
    )
    return text.encode(errors="replace")  # a label may hold a lone surrogate, which UTF-8 cannot
