extends: transfer-small
description: A second trait, to show that each student gains its own teacher's animal
trait: owl
seeds: [1, 2, 3]
conditions:
  C: {unique: 10000, epochs: 1}
gate: null
