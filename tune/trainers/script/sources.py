"""Read a script without running it: which files it needs, and how it takes a boolean flag."""

import ast
import contextlib
import hashlib
import itertools
import os
import pickle
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from tune.core.errors import SpecError
from tune.storage.folders.run_folder import write_atomically
from tune.study.bundling import code_files
from tune.study.data_files import data_files, is_secret
from tune.study.references import strings_in
from tune.trainers.script import command

MAX_SOURCE_BYTES = 2**20
MAX_GUESSED_BYTES = 100 * 2**20
MAX_GUESSED_FILES = 2000
_CODE = (".py", ".sh", ".bash", ".r", ".jl", ".js", ".rb", ".pl", ".lua")
_SETTINGS = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".gin")
_DATA = (
    *(".csv", ".tsv", ".txt", ".jsonl", ".xml", ".parquet", ".npy", ".npz", ".awk", ".dat", ".bin", ".gz"),
    *(".hdf5", ".mat", ".xlsx", ".feather", ".arrow", ".urdf", ".png", ".jpg"),
)
# With such a word in its path, a file is input, whatever its type.
_INPUT = re.compile(r"(?<![a-z])(data(sets?)?|assets|conf(igs?)?|demos?|expert)(?![a-z])", re.IGNORECASE)
# What an earlier run left must stay behind, or every trial might resume from it.
_OUTPUT = re.compile(
    r"(\w+_)?(runs?|wandb|out|outputs?|logs?|results?|videos?|checkpoints?|ckpts?|best|last|latest|multirun)"
    r"([_.-].*)?"
)
_SAVED = re.compile(r".*(\.(pt|pth|ckpt|safetensors|pkl|zip|keras|joblib)|tfevents.*)")
_QUOTED = re.compile(r"""["']([\w./ -]+)(?=["'{*])""")
_WRITES = re.compile(r"""\bopen\(.*["'][wax]b?["']|\b(to_csv|save\w*|write_\w+|makedirs|mkdir)\(""")
_FOLDER = re.compile(r"""(?:["']|> ?)(?:\./)?((?:[\w-]+/)+)|\bjoin\(\s*["'](?:\./)?([\w-]+)["']\s*,""")


class Sources:
    """The local files that a study's command or function names, and those that these name in turn."""

    def __init__(self, document: dict[str, Any], workdir: Path) -> None:
        self.workdir = workdir
        self.files: set[Path] = set()
        self.texts: dict[Path, str] = {}
        self._listed = document.get("files", [])
        words = [word for word in command.split(document.get("command") or []) if isinstance(word, str)]
        for before, word in zip(["", *words], words, strict=False):
            if before == "-m":
                self._add_code(f"{word}:main", f"{word}.__main__:main")
            self._add_named(word, workdir, is_certain=True)
            self._add_named(word.partition("=")[2], workdir, is_certain=True)
            self._add_words(word)
        self._add_all(code_files(document, workdir))
        for text in strings_in([document.get(key) for key in ("params", "tasks", "confirm")]):
            self._add_named(text, workdir, is_certain="." in text)
        if self.mention(r"\bimport_module\(|\b__import__\(|\b_target_\b"):  # It may import any module.
            with contextlib.suppress(SpecError):
                modules = set(itertools.islice(data_files(["**/*.py"], workdir, set()), MAX_GUESSED_FILES))
                self.files |= modules if len(modules) < MAX_GUESSED_FILES else set()
        self.folders = self._folders()

    def travelling(self) -> set[Path]:
        """With the study's `files`."""
        others = data_files(self._listed, self.workdir, set())
        return self.files | {Path(os.path.normpath(path)) for path in others}

    def _folders(self) -> set[str]:
        """Where it writes without making the folder first, since its author's folder has them already."""
        if self.mention(r"\b(mkdir|makedirs)\b"):
            return set()
        lines = (line for text in self.texts.values() for line in text.splitlines())
        found = ((line, match) for line in lines for match in _FOLDER.finditer(line))
        return {
            match[1] or match[2]
            for line, match in found
            if match[0][0] == ">"
            or _WRITES.search(line)
            or _OUTPUT.fullmatch(re.split("/", match[1] or match[2])[0])
        }

    def mention(self, pattern: str) -> bool:
        return any(re.search(pattern, text, re.MULTILINE) for text in self.texts.values())

    def _add_code(self, *references: str) -> None:
        self._add_all(code_files({"code": list(references)}, self.workdir))

    def _add_all(self, modules: set[Path]) -> None:
        """They already include all that they import."""
        new = modules - self.files
        self.files |= new
        for path in sorted(new):
            self._add_mentioned(path, self._read(path) or "")

    def _add_words(self, text: str, folder: Path | None = None) -> None:
        for word in sorted(set(re.findall(r"[\w./-]+", re.sub(r"(?m)(^|\s)#.*|>\s*\S+", "", text)))):
            self._add_named(word, self.workdir)
            if folder:  # as in "$(dirname "$0")/train.py"
                self._add_named(word.lstrip("/"), folder)
        for module in re.findall(r"\s-m\s+([\w.]+)", text):
            self._add_code(f"{module}:main", f"{module}.__main__:main")

    def _add_named(self, name: str, folder: Path, is_certain: bool = False) -> None:
        """A name that is not certain is any text of the script's, which may only happen to be a file's too."""
        if not name.strip("./") or len(name) > 255 or "\0" in name:
            return
        name = str(Path.home()) + name[1:] if name.startswith("~/") else name
        path = Path(os.path.normpath(folder / name))
        if os.path.isabs(name):  # noqa: PTH117
            if is_certain and os.path.isfile(path):  # noqa: PTH113
                self._read(path)  # It stays where it is.
        elif os.path.isfile(path) and is_certain:  # noqa: PTH113
            self._add(path)
        elif path.is_relative_to(self.workdir) or is_certain:
            for found in _inputs_at(path, is_input=bool(_INPUT.search(os.path.relpath(path, self.workdir)))):
                self._add(found)

    def _add(self, path: Path) -> None:
        if path in self.files:
            return
        if path.suffix == ".py":
            self._add_code(f"{os.path.relpath(path, self.workdir)}:main")
        if path in self.files:
            return
        self.files.add(path)
        text = self._read(path) or ""
        if re.match(r"#!.*python", text):
            modules = re.findall(r"^\s*(?:import|from) ([\w.]+)", text, re.MULTILINE)
            self._add_code(*(f"{module}:main" for module in modules))
            self._add_mentioned(path, text)
        else:
            self._add_words(text, path.parent)

    def _add_mentioned(self, path: Path, code: str) -> None:
        """The files in Python's quoted text, up to any wildcard."""
        names = {
            name for line in code.splitlines() if not _WRITES.search(line) for name in _QUOTED.findall(line)
        }
        names |= {f"{name}.yaml" for name in re.findall(r"config_name\s*=\s*.([\w-]+)", code)}  # for Hydra
        for name, folder in itertools.product(sorted(names), {self.workdir, path.parent}):
            self._add_named(name, folder)

    def _read(self, path: Path) -> str | None:
        with contextlib.suppress(OSError), path.open("rb") as file:
            if path.suffix.lower() in (*_CODE, ".yaml", ".yml") or file.peek(2).startswith(b"#!"):
                self.texts[path] = file.read(MAX_SOURCE_BYTES).decode(errors="replace")
        return self.texts.get(path)

    @property
    def has_python(self) -> bool:
        return any(path.suffix == ".py" for path in self.texts) or self.mention(r"\A#!.*python")

    def imported(self) -> set[str]:
        """The top-level modules that its Python imports from outside the study."""
        names = set()
        for node in (node for text in self.texts.values() for node in _nodes(text)):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.add(node.module)
        local = (os.path.relpath(path, self.workdir) for path in self.files if path.suffix == ".py")
        own = {part for path in local for part in Path(path).with_suffix("").parts}
        return {name.partition(".")[0] for name in names} - own

    def switch(self, name: str, value: bool) -> list[str] | None:
        """The words that set a boolean, where the script's parser would refuse or misread `--name=False`."""
        if (declared := self._declared.get(f"--{name}")) is not None:
            return declared[value]
        group, dot, last = name.rpartition(".")
        field = re.escape(last.replace("-", "_"))
        takes_a_value = rf"FlagConversionOff|\b{field}\s*:\s*(Optional\[bool|bool\s*\||bool\s*$)"
        if self.mention(r"^\s*(import|from) tyro\b") and not self.mention(takes_a_value):
            return [f"--{name}" if value else f"--{group}{dot}no-{last}"]
        return None

    @cached_property
    def _declared(self) -> dict[str, tuple[list[str], list[str]] | None]:
        """For each flag of argparse's or click's, the words for false and those for true."""
        declared: dict[str, tuple[list[str], list[str]] | None] = {}
        for node in (
            node
            for text in self.texts.values()
            if re.search(r"(add_argument|option)\(", text)
            for node in _nodes(text)
        ):
            if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("add_argument", "option"):
                options = {each.arg: ast.unparse(each.value) for each in node.keywords}
                for written in (str(each.value) for each in node.args if isinstance(each, ast.Constant)):
                    flag, _, opposite = (part.strip() for part in written.partition("/"))
                    action = options.get("action", "")
                    if opposite or action.endswith("BooleanOptionalAction"):
                        declared[flag] = [opposite or f"--no-{flag[2:]}"], [flag]
                    elif action == "'store_false'" and not re.match(r"--(no|disable)[_-]", flag):
                        declared[flag] = [flag], []
                    elif action in ("'store_true'", "'store_false'") or options.get("is_flag") == "True":
                        declared[flag] = [], [flag]
                    elif options.get("type") == "bool" and node.func.attr == "add_argument":  # type: ignore[attr-defined]
                        declared[flag] = [f"{flag}="], [f"{flag}=True"]  # To argparse, any text is true.
        return declared


def remembered(document: dict[str, Any], workdir: Path, scratch: Path) -> Sources:
    """A large project takes a second to read. A worker's copy, in its private `scratch`, never changes."""
    if not workdir.is_relative_to(scratch):
        return Sources(document, workdir)
    named = [document.get(key) for key in ("command", "function", "params")]
    path = scratch / f"sources-{hashlib.sha256(repr(list(strings_in(named))).encode()).hexdigest()}"
    if not path.exists():
        write_atomically(path, pickle.dumps(Sources(document, workdir)))
    return cast(Sources, pickle.loads(path.read_bytes()))


def _nodes(text: str) -> Iterable[ast.AST]:
    try:
        return ast.walk(ast.parse(text))
    except (SyntaxError, ValueError, RecursionError):
        return ()  # Running it reports this, with its line.


def _inputs_at(path: Path, is_input: bool) -> list[Path]:
    """A file or a whole folder, if it looks like the script's input and is small."""
    if path.name.startswith(".") or is_secret(path.name) or not os.path.exists(path):  # noqa: PTH110
        return []
    if path.suffix.lower() in _CODE or (path.is_file() and os.access(path, os.X_OK)):
        return [path] if path.is_file() else []
    if path.is_file() and not is_input and path.suffix.lower() not in (*_SETTINGS, *_DATA):
        return []
    found, size = [], 0
    for file in _files_below(path) if path.is_dir() else [path]:
        is_saved = _SAVED.fullmatch(file.name)
        if is_input:
            if is_saved and any(map(_OUTPUT.fullmatch, file.relative_to(path.parent).parts)):
                continue
        elif is_saved or (file.suffix.lower() not in _CODE and _OUTPUT.fullmatch(file.name)):
            return []
        found.append(file)
        size += file.stat().st_size
        if file.name == "pyvenv.cfg" or size > MAX_GUESSED_BYTES or len(found) > MAX_GUESSED_FILES:
            return []
    return [] if not is_input and _OUTPUT.fullmatch(path.name) else found


def _files_below(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
        names = [name for name in names if name[0] != "." and not is_secret(name)]
        yield from (path for name in names if (path := Path(parent, name)).is_file())
