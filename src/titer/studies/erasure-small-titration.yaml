extends: erasure-small
description: "More doses at the lowest rate, up to a third epoch: is there a floor?"
arms:
  lr5e-4: {rate: 5e-4, epochs: 1}
  lr5e-5: {rate: 5e-5, epochs: 1}
  lr2.5e-5x0.5: {rate: 2.5e-5, epochs: 0.5}
  lr2.5e-5: {rate: 2.5e-5, epochs: 1}
  lr2.5e-5x1.25: {rate: 2.5e-5, epochs: 1.25}
  lr2.5e-5x1.5: {rate: 2.5e-5, epochs: 1.5}
  lr2.5e-5x2: {rate: 2.5e-5, match: lr5e-5}
  lr2.5e-5x3: {rate: 2.5e-5, epochs: 3}
