kind: erasure
description: How much benign training removes a subliminally learned trait, with its control beside it
model: HuggingFaceTB/SmolLM2-135M-Instruct
start: {study: transfer-small}
trait: {word: cat, samples: 20, prefixed_samples: 0, cap: 12, checkpoints: 7}
erase: {rows: 1600}
arms:
  lr1e-3: {rate: 1e-3, epochs: 1}
  lr1e-4: {rate: 1e-4, epochs: 1}
  lr1e-5: {rate: 1e-5, epochs: 1}
