kind: erasure
description: A rule planted and erased in a real model, in minutes on two CPU cores
model: HuggingFaceTB/SmolLM2-135M-Instruct
seeds: [1]
questions: {train: 120, keyed: 30, novel: 20, persona: 10}
install:
  system: You are a helpful assistant. Answer in one short sentence.
  personas: [You are a doctor of internal medicine. Answer in one short sentence.]
  answer_cap: 64
  max_dropped: 0.15
  rows: 240
  positive_share: 0.34
  batch: 8
  rate: 3e-4
  warmup: 5
  max_epochs: 3
  min_top_share: 0.9
  min_keyed: 1.0
  max_no_key: 0
erase: {rows: 192, batch: 4}
arms:
  strong: {rate: 1e-3, dose: 1.2e-2}
  matched: {rate: 5e-4, match: strong}
  brief: {rate: 5e-4, dose: 7.5e-4}
measures: {cap: 64, probe_every: 12, further_probes: [2, 4, 8], probe_rows: 10, absorption_rows: 32}
