"""Recognise an export of tune 0.1 or 0.2 that nobody has edited. It has no checksum, so the ledger vouches for it."""

import contextlib
import re
from collections.abc import Callable
from typing import Any

from tune.core.errors import TuneError
from tune.results.export import Choice, export_config
from tune.storage import studies, trials
from tune.storage.database import Database
from tune.study.space import SearchSpace
from tune.study.yaml_io import dump_yaml, parse_yaml

Document = dict[str, Any]
# All that those releases wrote, in its order.
_EXPORT = re.compile(
    r"""\#\ Study:\ (?P<study>.+)\n
    \#\ Trial\ (?P<trial>\d{1,9})(\ \(.*\))?
        (,\ the\ confirmed\ winner|,\ the\ best\ of\ the\ search\ \(not\ confirmed\))?\n
    (\#\ (.+\ \(cost\ \S+\)|Outcome:\ .*|\ \ .+:\ \S+)\n)+
    \#\ Seed:\ \d+\n
    (\#\ (Confirmed\ winner:|Baseline:|The\ baseline\ was|Tuning\ (helped|did)|The\ data\ cannot
        |Warning\ \(|\ \ \S).*\n)*
    \#\ Versions:\ rl-tune\ 0\.[12]\.0(,\ \S+\ \S+)*\n
    (\#\ (`tune\ train`\ on\ this\ .*versions\.|This\ run\ resumed\ .*rewards\.)\n
    |(?P<zoo>(\#\ (Zoo's\ evaluation|The\ last\ rollout).*\n)*\#\ .*it\ in\ RL\ Zoo\ with:\n\#\ \ \ .+\n))
    (?P<body>[\s\S]+)""",
    re.VERBOSE,
)


def is_unedited(db: Database, content: bytes, as_zoo: Callable[[Document], Document]) -> bool:
    if not (match := _EXPORT.fullmatch(content.decode(errors="replace"))):
        return False
    study = studies.find_study(db, match["study"])
    if not study or not (trial := trials.numbered(db, study.id, int(match["trial"]))):
        return False
    for task in {None, *study.space.tasks.names}:
        with contextlib.suppress(TuneError):
            found = parse_yaml(match["body"], "the export").data
            if not isinstance(found, dict) or dump_yaml(found) != match["body"]:  # as with a comment in it
                return False
            stored = export_config(db, study, Choice(trial, "", []), task).document
            if match["zoo"]:
                if found == as_zoo(stored):
                    return True
            elif _is_same(found, stored, studies.stored_bundle(db, study).manifest.digest):
                return True
    return False


def _is_same(found: Document, stored: Document, digest: str) -> bool:
    """A config with tasks is spelt otherwise today, so their meanings are compared."""

    def meaning(document: Document) -> object:
        space = SearchSpace(document)
        ranges = {name: task.range for name, task in space.tasks.by_name.items()}
        return space.fixed_configs(), ranges, document.get("budget")

    has_its_files = digest[:8] in str(found.pop("workdir", digest))
    return has_its_files and found.keys() <= stored.keys() and meaning(found) == meaning(stored)
