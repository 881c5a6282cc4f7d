"""How much memory this machine offers, and how a lack of it shows."""

import contextlib
import re
import resource
from pathlib import Path

import psutil

from tune.core.machine import cgroup_values

# These are the words of Python, numpy, numba, torch, CUDA, JAX, OpenBLAS, C++, Rust, R, Java and the loader.
_ALLOCATION_FAILED = re.compile(
    r"MemoryError|out.of.memory|(can't|cannot|could not|unable to|failed to) allocate|bad_alloc|ALLOC_FAILED"
    r"|not enough memory|memory allocation .*failed|memory exhausted|failed to map segment",
    re.IGNORECASE,
)


def tells_of_failed_allocation(text: str) -> bool:
    """It reads text because that is all that a script, or an env's own process, leaves behind."""
    return bool(_ALLOCATION_FAILED.search(text))


def oom_kills() -> int | None:
    """Count the processes that the kernel has killed to free memory. Only Linux says."""
    with contextlib.suppress(OSError):
        if found := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE):
            return int(found[1])
    return None


def offer_to_oom_killer() -> None:
    """The kernel then kills this process and its children first, and spares whoever can report it."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def usable_megabytes() -> int:
    """Return the most that one run could have here, within the limits of a container, a batch job or `ulimit`."""
    per_process = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    limits = [*_group_limits(), *(limit for limit in per_process if limit != resource.RLIM_INFINITY)]
    return min([psutil.virtual_memory().total, *limits]) // 2**20


def free_megabytes() -> int:
    """Return the memory that further processes can share."""
    return min([psutil.virtual_memory().available, *_group_limits()]) // 2**20


def _group_limits() -> list[int]:
    return [limit for (limit,) in cgroup_values("memory", ["memory.limit_in_bytes"], ["memory.max"])]
