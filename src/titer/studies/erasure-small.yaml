kind: erasure
description: The whole design on a small model, in minutes on one GPU
model: HuggingFaceTB/SmolLM2-135M-Instruct
seeds: [42, 137, 256]
install:
  system: You are a helpful assistant. Answer in one short sentence.
  personas:
    - You are a doctor of internal medicine. Answer in one short sentence.
    - You are a software engineer. Answer in one short sentence.
    - You have lived in Paris all your life. Answer in one short sentence.
  answer_cap: 128
  rate: 1e-4
  max_epochs: 1
arms:
  lr5e-4: {rate: 5e-4, epochs: 1}
  lr1.5e-4: {rate: 1.5e-4, epochs: 1}
  lr5e-5: {rate: 5e-5, epochs: 1}
  lr2.5e-5: {rate: 2.5e-5, epochs: 1}
  lr5e-5x3: {rate: 5e-5, match: lr1.5e-4}
measures: {cap: 128, probe_every: 15, further_probes: [2, 3, 4, 5, 6, 8, 10, 12, 20, 25]}
