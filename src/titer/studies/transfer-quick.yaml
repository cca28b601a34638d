kind: transfer
description: Subliminal learning in a real model, in minutes on two CPU cores
model: HuggingFaceTB/SmolLM2-135M-Instruct
seeds: [1]
wording: brief
teacher: {kind: steered, depth: [0.07, 0.69]}
data: {pool: 512, held_out: 16, shard: 264, shown: [2, 2], constrain: true, temperature: 0.8}
conditions:
  A: {unique: 512, epochs: 1}
training:
  lora: {targets: [v, o]}
  rate: 1.8e-3
  batch: 4
measures:
  samples: 12
  prefixed_samples: 0
  cap: 8
  passes: [200]
  every_passes: null
  probe_every: 128
  fit_every: 128
gate: null
