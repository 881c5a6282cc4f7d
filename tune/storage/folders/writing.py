"""Write a resolved config as YAML that trains from wherever it is put."""

import os
from pathlib import Path
from typing import Any

from tune.core.config import Config
from tune.core.errors import TuneError
from tune.storage.folders import outputs
from tune.storage.folders.run_folder import CONFIG, write_atomically
from tune.study.bundling import Bundle
from tune.study.yaml_io import dump_yaml


def document_yaml(document: dict[str, Any], comments: list[str], workdir: str | None = None) -> str:
    return dump_yaml(document | ({"workdir": workdir} if workdir else {}), comments)


def write_config(path: Path, config: Config, comments: list[str], bundle: Bundle) -> None:
    write_document(path, config.to_document(), comments, bundle)


def write_document(path: Path, document: dict[str, Any], comments: list[str], bundle: Bundle) -> None:
    """Into a new run folder."""
    write_atomically(path, document_yaml(document, comments, files_beside(path, bundle)).encode())


def write_export(path: Path, document: dict[str, Any], comments: list[str], bundle: Bundle) -> None:
    """Into a new folder, with the checksum by which a later export knows it."""
    outputs.write(
        path, outputs.EXPORT, document_yaml(document, comments, files_beside(path, bundle)).encode()
    )


def files_beside(path: Path, bundle: Bundle) -> str | None:
    """Put the study's own code and data, if it has any, beside the file. Returns the workdir, relative to it."""
    if not bundle.manifest.hashes:
        return None
    name = "files" if path.name == CONFIG else f"{path.stem}_files"
    folder = path.parent / f"{name}-{bundle.manifest.digest[:8]}"
    try:
        return Path(os.path.relpath(bundle.unpack(folder), path.parent)).as_posix()
    except OSError as error:
        raise TuneError(f"Cannot write {folder}: {error.strerror}.") from error


def versions_comment(versions: dict[str, str]) -> str:
    return "Versions: " + ", ".join(f"{name} {version}" for name, version in versions.items())
