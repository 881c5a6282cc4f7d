"""The studies that ship with the package."""

from pathlib import Path


def shipped_studies() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # A wheel has the folder inside the package, and a checkout has it alongside.
    paths = [*package.glob("search_spaces/*.yaml")] or [*package.parent.glob("search_spaces/*.yaml")]
    return dict(sorted((path.stem, path) for path in paths))
