"""The commented study file that `tune init` writes."""

import re
from pathlib import Path

from tune.study.references import rebase_references
from tune.study.shipped import shipped_studies
from tune.study.yaml_io import dump_yaml, read_yaml
from tune.trainers.sb3.catalogue import canonical_name, find_algorithm

_TEMPLATE = """\
# A study for tune. `tune check` tries it, and `tune start --study` runs it.
{algo}
env:
  {id}
  n_envs: {n_envs}
  normalize: {normalize}  # auto normalises observations and rewards that are very large or small
  # kwargs: {{}}  # for the env's constructor; these can be searched too

# The algorithm's arguments. Write a value to fix it, or one of these to search it:
# uniform, log_uniform, near_one, int, log_int or pow2 with [low, high], or choice with a list.
{params}
budget:
  trials: 30
  timesteps: {timesteps}  # per trial; enough for a good config to learn the task
  # trial_seconds: 900  # end a trial that takes longer

evaluation:
  count: 10  # per trial; a trial that falls behind at one of them is pruned
  episodes: 10

# Afterwards the finalists run again on new seeds, and the winner is scored on 5 more.
# confirm: {{baseline: defaults}}  # also compare it with the library's defaults
"""


def study_template(algo: str, env_id: str | None, folder: Path) -> str:
    """`folder` is where the file will be, since a path in it starts there."""
    algo = canonical_name(algo)
    algorithm = find_algorithm(algo)
    path = shipped_studies()[algorithm.space or "ppo"]
    shipped = read_yaml(path).data
    env = shipped["env"] if isinstance(shipped["env"], dict) else {"id": shipped["env"]}
    # Taken as text, to keep its layout and comments.
    params = re.search(r"^params:\n(?:[ #].*\n)+", path.read_text(), re.MULTILINE)
    named = rebase_references({"algo": algo, "id": env_id or env["id"]}, Path.cwd(), folder.resolve())
    return _TEMPLATE.format(
        algo=dump_yaml({"algo": named["algo"]}),
        id=dump_yaml({"id": named["id"]}).strip(),
        n_envs=algorithm.n_envs,
        normalize="true" if env_id is None and env.get("normalize") is True else "auto",
        params=params[0] if params and algorithm.space else "params: {}\n",
        timesteps=shipped["budget"]["timesteps"],
    )
