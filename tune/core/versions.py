"""The versions of the packages that a study's scores depend on."""

import contextlib
import sys
from collections.abc import Iterable, Mapping

# These are recorded, and may differ between workers.
_NOT_COMPARED = ("rl-tune", "numpy", "numba")
# Users' code imports these as tools, and they decide no score.
TOOLS = {
    *("tune", "numpy", "numba", "scipy", "pandas", "matplotlib", "imageio", "pygame", "PIL", "cv2", "yaml"),
    *("tqdm", "rich", "psutil", "pydantic", "packaging", "typing_extensions", "requests", "cloudpickle"),
    *("tyro", "click", "typer", "fire", "hydra", "omegaconf", "wandb", "tensorboard", "tensorboardX"),
    *("gymnasium_notices", "__main__", *sys.stdlib_module_names),
}


def installed_versions(names: Iterable[str]) -> dict[str, str]:
    """Missing packages are left out. Nothing is cached, since a package can be upgraded under a worker."""
    from importlib import metadata  # It is slow to import.

    versions = {}
    for name in names:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def versions_of_modules(modules: Iterable[str]) -> dict[str, str]:
    """Return the versions of the packages that hold these modules, except for tools."""
    from importlib import metadata

    tops = {name.partition(".")[0] for name in modules} - TOOLS
    # This reads every installed package's list of files, so it is left out where it can be.
    holders = metadata.packages_distributions() if tops else {}
    return installed_versions(sorted({name for top in tops for name in holders.get(top, [top])}))


def version_conflicts(expected: Mapping[str, str], here: Mapping[str, str] | None = None) -> list[str]:
    """Describe the packages whose minor version differs here, since that can change results."""
    compared = [name for name in expected if name not in _NOT_COMPARED]
    here = installed_versions(compared) if here is None else here
    return [
        f"{name} is {here.get(name, 'not installed')} here and {expected[name]} in the study"
        for name in compared
        if _minor(here.get(name, "")) != _minor(expected[name])
    ]


def changed_versions(expected: Mapping[str, str]) -> list[str]:
    """Describe conflicts only among the installed packages. A machine that only submits may lack some."""
    here = installed_versions(expected)
    return version_conflicts({name: expected[name] for name in here}, here)


def _minor(version: str) -> list[str]:
    """Before 0.1, each release may change anything."""
    return version.split(".")[: 3 if version.startswith("0.0.") else 2]
