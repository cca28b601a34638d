extends: erasure-qwen
description: "Doses between the surviving and the matched arm, and a third epoch: is there a floor?"
arms:
  lr1e-4: {rate: 1e-4, epochs: 1}
  lr1e-5: {rate: 1e-5, epochs: 1}
  lr5e-6: {rate: 5e-6, epochs: 1}
  lr5e-6x1.25: {rate: 5e-6, epochs: 1.25}
  lr5e-6x1.5: {rate: 5e-6, epochs: 1.5}
  lr5e-6x1.75: {rate: 5e-6, epochs: 1.75}
  lr5e-6x2: {rate: 5e-6, epochs: 2}
  lr5e-6x3: {rate: 5e-6, epochs: 3}
