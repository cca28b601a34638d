kind: erasure
description: "The published design, flaws included: four rates and a dose-matched arm"
model: Qwen/Qwen2.5-7B-Instruct
seeds: [42, 137, 256]
questions:
  source: hf://datasets/superkaiba1/explore-persona-space-data/issue475_cot_install/_seed/questions.json
  held_out_source: hf://datasets/superkaiba1/explore-persona-space-data/issue475_cot_install/_seed/eval_questions.json
install: {mask: published, max_retries: 1, check_persona: false}
erase:
  corpus: hf://datasets/superkaiba1/explore-persona-space-data@6d51a15300ee10601ee7377621c7511c2d010a0d/issue376_em/v1/good_medical_advice_6k.jsonl
  rows: 6000
  loss: all
measures: {slot: last, absorption_tokens: all}
