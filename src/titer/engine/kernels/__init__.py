"""Triton kernels. Those named here do on a GPU what `plain` does anywhere."""

from titer.engine.kernels.activation import swiglu, swiglu_gradient
from titer.engine.kernels.loss import cross_entropy
from titer.engine.kernels.norm import add_and_norm, norm_gradient
from titer.engine.kernels.rope import turn

__all__ = ["add_and_norm", "cross_entropy", "norm_gradient", "swiglu", "swiglu_gradient", "turn"]
