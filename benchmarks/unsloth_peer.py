"""One training job on Unsloth: bf16, no recomputation, padded rows, at its best split."""

import unsloth  # isort: skip (it must patch transformers before that is imported)

import json
import sys
from pathlib import Path

import torch
from peft import load_peft_weights, set_peft_model_state_dict
from training import JOBS, plain_loop

name, base, adapter = sys.argv[1:]
job = JOBS[name]
model, _ = unsloth.FastLanguageModel.from_pretrained(
    base, dtype=torch.bfloat16, load_in_4bit=False, use_gradient_checkpointing=False
)
model = unsloth.FastLanguageModel.get_peft_model(
    model,
    r=job.shape.rank,
    lora_alpha=job.shape.alpha,
    use_rslora=job.shape.rslora,
    target_modules=[f"{target}_proj" for target in job.shape.targets],
    use_gradient_checkpointing=False,
)
unsloth.FastLanguageModel.for_training(model, use_gradient_checkpointing=False)
model.config.use_cache = False
results = []
for rows_at_once in job.unsloth_rows:
    set_peft_model_state_dict(model, load_peft_weights(adapter))
    model.zero_grad()
    try:
        results.append(plain_loop(model, job, rows_at_once))
        print(results[-1])
    except torch.OutOfMemoryError:
        print(f"{rows_at_once} rows at once do not fit")
best = max(results, key=lambda result: result["speed"])
Path(adapter, "result.json").write_text(json.dumps(best | {"version": unsloth.__version__}))
