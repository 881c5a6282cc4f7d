"""One self-contained web page on a comparison of run folders."""

import base64

from tune.results.paper import figures, tables
from tune.results.paper.comparison import Comparison
from tune.web.templating import render


def runs_page(comparison: Comparison) -> bytes:
    pictures = {name: base64.b64encode(svg).decode() for name, svg in figures.draw(comparison, "svg").items()}
    return render(
        "runs",
        tables=tables.tables_of(comparison),
        cell_text=tables.cell_text,
        pictures=pictures,
        notes=comparison.notes,
    )
