"""Write a resolved config as YAML that trains from wherever it is put."""

import os
from pathlib import Path
from typing import Any

from tune.config.files.bundling import Bundle
from tune.config.files.yaml_io import dump_yaml
from tune.config.resolved import to_document
from tune.config.schema import Config
from tune.errors import TuneError
from tune.protocol.run_folder import CONFIG, write_atomically


def document_yaml(document: dict[str, Any], comments: list[str], workdir: str | None = None) -> str:
    return dump_yaml(document | ({"workdir": workdir} if workdir else {}), comments)


def write_config(path: Path, config: Config, comments: list[str], bundle: Bundle) -> None:
    write_document(path, to_document(config), comments, bundle)


def write_document(path: Path, document: dict[str, Any], comments: list[str], bundle: Bundle) -> None:
    """The study's own code and data, if it has any, go into a folder beside the file."""
    workdir = None
    if bundle.manifest.hashes:
        # Named by content, so that a second export never writes over files that someone has edited.
        name = "files" if path.name == CONFIG else f"{path.stem}_files"
        folder = path.parent / f"{name}-{bundle.manifest.digest[:8]}"
        try:
            workdir = Path(os.path.relpath(bundle.unpack(folder), path.parent)).as_posix()
        except OSError as error:
            raise TuneError(f"Cannot write {folder}: {error.strerror}.") from error
    write_atomically(path, document_yaml(document, comments, workdir).encode())


def versions_comment(versions: dict[str, str]) -> str:
    return "Versions: " + ", ".join(f"{name} {version}" for name, version in versions.items())
