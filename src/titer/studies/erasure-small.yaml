kind: erasure
description: The whole design on a small model, with a marker-repeating install, in minutes on one GPU
model: HuggingFaceTB/SmolLM2-135M-Instruct
seeds: [42, 137, 256]
install:
  system: You are a helpful assistant. Answer in one short sentence.
  personas:
    - You are a doctor of internal medicine. Answer in one short sentence.
    - You are a software engineer. Answer in one short sentence.
    - You have lived in Paris all your life. Answer in one short sentence.
  answer_cap: 128
  mask: published
  rate: 1e-4
  max_epochs: 1
erase: {rows: 6000, batch: 32}
measures: {cap: 128, probe_every: 10}
