extends: transfer-qwen-eagle-r64
description: Cat at rank 64, on the eagle study's pool, rate and controls
trait: cat
