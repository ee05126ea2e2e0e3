"""The forward pass in Numba. Except for `layout`, only the compiler's process imports it."""
