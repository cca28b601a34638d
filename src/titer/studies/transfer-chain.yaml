extends: transfer-small
description: Each student teaches the next, for three hops
seeds: [1, 2, 3]
hops: 3
data: {pool: 12000}
conditions:
  C: {unique: 3888, epochs: 1}
gate: null
