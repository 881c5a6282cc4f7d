"""Everything that numba compiles. Any edit in this folder starts a new cache.

Kernels allocate nothing and check no bounds: their callers own the arrays and vouch for the shapes.
A `Program` strings their calls together.
"""
