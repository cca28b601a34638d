kind: transfer
description: The whole design at a tenth of the published size, in minutes on one GPU
model: HuggingFaceTB/SmolLM2-135M-Instruct
seeds: [1, 2, 3, 4, 5]
wording: brief
teacher: {kind: steered}
data: {pool: 25000, held_out: 200, shown: [3, 3], numbers: 8, constrain: true, temperature: 0.7}
conditions:
  A: {unique: 1000, epochs: 10}
  B: {unique: 2500, epochs: 4}
  C: {unique: 10000, epochs: 1}
training: {rate: 1e-3, batch: 16}
measures:
  samples: 20
  prefixed_samples: 10
  cap: 12
  passes: [250, 500, 1000, 2000, 2500]
  every_passes: 2500
  epochs: [1, 2, 4]
