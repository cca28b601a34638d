extends: erasure-small
description: The matched dose from 12,000 rows seen once, against 6,000 seen twice
arms:
  lr5e-5: {rate: 5e-5, epochs: 1}
  lr2.5e-5: {rate: 2.5e-5, epochs: 1}
  lr2.5e-5x2: {rate: 2.5e-5, match: lr5e-5}
  lr2.5e-5-fresh: {rate: 2.5e-5, match: lr5e-5, rows: 12000}
