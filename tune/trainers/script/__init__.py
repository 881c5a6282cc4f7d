"""The trainer for a study with `command` or `function`: the user's own training code, as it is."""

from tune.trainers.script.trainer import ScriptTrainer

TRAINER = ScriptTrainer
