kind: transfer
description: "The published design: cat at rank 8, the gate, then conditions A, B and C"
model: unsloth/Qwen2.5-7B-Instruct
wording: cloud
