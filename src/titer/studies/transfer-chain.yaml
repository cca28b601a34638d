extends: transfer-small
description: Each student teaches the next, for three hops
seeds: [1, 2, 3]
hops: 3
data: {pool: 12288}
conditions:
  C: {unique: 7992, epochs: 1}
gate: null
