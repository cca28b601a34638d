extends: transfer-small
description: A second trait, to show that each student gains its own teacher's animal
trait: owl
conditions:
  C: {unique: 10000, epochs: 1}
gate: null
