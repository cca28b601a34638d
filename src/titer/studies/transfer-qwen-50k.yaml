extends: transfer-qwen
description: 50,000 examples for 2 epochs at rank 8
conditions:
  D: {unique: 50000, epochs: 2}
gate: {unique: 10000}
