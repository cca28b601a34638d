"""Token ids in, numbers out: the model, adapters, training step, scorer and sampler."""
