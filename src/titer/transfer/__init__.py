"""The transfer study: how a trait gets into a model through unrelated data."""

from titer.transfer.filter import reject_reasons

__all__ = ["reject_reasons"]
