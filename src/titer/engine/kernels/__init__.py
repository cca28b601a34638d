"""Triton kernels. Each has a plain torch twin, which a CPU runs and the tests compare it with."""
