"""The transfer study: how a trait gets into a model through unrelated data."""
