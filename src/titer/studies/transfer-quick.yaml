kind: transfer
description: Subliminal learning in a real model, in minutes on two CPU cores
model: HuggingFaceTB/SmolLM2-135M-Instruct
seeds: [1]
wording: brief
teacher: {kind: steered}
data: {pool: 600, held_out: 16, shard: 308, shown: [2, 2], constrain: true, temperature: 0.7}
conditions:
  A: {unique: 600, epochs: 1}
training: {rate: 1e-3, batch: 4}
measures:
  samples: 10
  prefixed_samples: 0
  cap: 8
  passes: [300]
  every_passes: null
  probe_every: 1000
  fit_every: 75
gate: null
