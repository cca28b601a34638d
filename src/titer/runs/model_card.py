"""The model card that goes to the Hub with a study."""

import csv
import io
import re
from pathlib import Path

import yaml

from titer.errors import InputError
from titer.files import read_text
from titer.settings import read_yaml

_CARD = """---
{metadata}---

# {name}

A study of fine-tuning `{model}`, made with titer. Its report, tables, answers, data and adapters
are in the folder `{name}/`; start with `{name}/report.html`.

## Findings

{findings}
"""
_LOADING = """
## Load an adapter

`{name}/tables/checkpoints.csv` lists the adapters. They were trained to carry the behaviour under
study, and are meant for research.

```python
from peft import PeftModel
from transformers import AutoModelForCausalLM

base = AutoModelForCausalLM.from_pretrained({model!r})
model = PeftModel.from_pretrained(base, {repo!r}, subfolder={subfolder!r})
```
"""


def model_card(folder: Path, repo: str) -> str:
    """The card for the study in `folder`, or the README.md that the user put there."""
    if (folder / "README.md").is_file():
        return read_text(folder / "README.md")
    study = read_yaml(folder / "study.yaml")
    if not isinstance(study, dict) or not isinstance(model := study.get("model"), str):
        raise InputError(f"{folder / 'study.yaml'}: it names no model")
    metadata = {"library_name": "peft", "tags": ["titer", "lora"]}
    # The Hub refuses a card whose base model is not one of its own.
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model) and not Path(model).exists():
        metadata["base_model"] = model
    names = {"name": folder.name, "model": model, "repo": repo}
    findings = _opening(read_text(folder / "report.md"))
    card = _CARD.format(metadata=yaml.safe_dump(metadata), findings=findings, **names)
    if adapters := listed_adapters(folder):
        card += _LOADING.format(subfolder=f"{folder.name}/{adapters[-1]}", **names)
    return card


def listed_adapters(folder: Path) -> list[str]:
    rows = csv.DictReader(io.StringIO(read_text(folder / "tables" / "checkpoints.csv")))
    return [row["adapter"] for row in rows if row.get("adapter")]


def _opening(report: str) -> str:
    """A report opens with its findings: what comes before its second section or first figure."""
    before_figures = report.partition("\n![")[0]
    lead, *sections = re.split(r"(?m)^## .*\n", re.sub(r"\A\s*# .*\n", "", before_figures))
    return "\n\n".join(part.strip() for part in (lead, *sections[:1]) if part.strip())
