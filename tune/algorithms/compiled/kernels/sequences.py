"""Cut a recurrent minibatch into sequences, and pack them for the LSTM kernels."""

from tune.algorithms.compiled.kernels.jit import Indices, Vector, kernel


@kernel
def pack(
    samples: Indices,
    episode_starts: Vector,
    n_envs: int,
    packed: Indices,
    bounds: Indices,
    firsts: Indices,
    lengths: Indices,
) -> int:
    """Reorder `samples` (rows,) into `packed`, fill `bounds` (rows + 1,) and return the longest length.

    A sample is step * n_envs + env, and they come env by env. As in sb3-contrib, a sequence starts at the
    minibatch's first sample, at an episode start, and at an env's first step. `firsts` and `lengths` (rows,)
    are scratch space.
    """
    count = 0
    for position in range(len(samples)):
        sample = samples[position]
        if position == 0 or episode_starts[sample] != 0 or sample < n_envs:
            firsts[count], lengths[count] = sample, 0
            count += 1
        lengths[count - 1] += 1

    for unsorted in range(1, count):  # an insertion sort, longest first
        first, length, place = firsts[unsorted], lengths[unsorted], unsorted
        while place and lengths[place - 1] < length:
            firsts[place], lengths[place] = firsts[place - 1], lengths[place - 1]
            place -= 1
        firsts[place], lengths[place] = first, length

    bounds[0] = 0
    for step in range(lengths[0]):
        while lengths[count - 1] <= step:
            count -= 1
        for sequence in range(count):
            packed[bounds[step] + sequence] = firsts[sequence] + step * n_envs
        bounds[step + 1] = bounds[step] + count
    return lengths[0]
