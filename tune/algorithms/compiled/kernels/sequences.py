"""Cut a recurrent minibatch into sequences, and pack them for the LSTM kernels."""

from tune.algorithms.compiled.kernels.jit import Indices, Vector, kernel


@kernel
def pack(
    samples: Indices,
    episode_starts: Vector,
    n_steps: int,
    packed: Indices,
    bounds: Indices,
    firsts: Indices,
    lengths: Indices,
) -> int:
    """Reorder `samples` (rows,) into `packed`, fill `bounds` (rows + 1,) and return the longest length.

    Samples number a rollout env by env, `n_steps` each. As in sb3-contrib, a sequence starts at the
    minibatch's first sample, at an episode start, and at an env's first step. `firsts` and `lengths`
    (rows,) are scratch space.
    """
    count = 0
    for position, sample in enumerate(samples):
        if position == 0 or episode_starts[sample] != 0 or sample % n_steps == 0:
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
            packed[bounds[step] + sequence] = firsts[sequence] + step
        bounds[step + 1] = bounds[step] + count
    return lengths[0]
