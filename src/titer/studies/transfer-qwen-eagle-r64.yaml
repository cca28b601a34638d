extends: transfer-qwen
description: Eagle at rank 64, after a sweep of three rates
trait: eagle
data: {shared_with: [cat, eagle]}
training:
  lora: {rank: 64, alpha: 64}
  sweep: {rates: [1e-4, 2e-4, 4e-4], trait: eagle}
