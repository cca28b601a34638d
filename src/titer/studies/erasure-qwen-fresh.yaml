extends: erasure-qwen
description: The matched dose from 12,000 built-in rows seen once, against 6,000 seen twice
erase: {corpus: builtin}
arms:
  lr1e-5: {rate: 1e-5, epochs: 1}
  lr5e-6: {rate: 5e-6, epochs: 1}
  lr5e-6x2: {rate: 5e-6, epochs: 2}
  lr5e-6-fresh: {rate: 5e-6, epochs: 1, rows: 12000}
