extends: transfer-small
description: A teacher that has the trait by a system prompt alone
teacher: {kind: prompted}
seeds: [1, 2, 3]
conditions:
  C: {unique: 10000, epochs: 1}
gate: null
