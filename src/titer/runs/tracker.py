"""An optional mirror of a study folder in Weights & Biases. The local files are the record."""

import json
import math
import os
import re
import subprocess
import sys
import uuid
from pathlib import Path
from typing import Any

from titer.files import write_atomically

TIMEOUT_SECONDS = 120
# W&B draws a chart from the first 10,000 rows of its table.
CHART_ROWS = 9_000
CURVES = ("loss", "rate", "grad_norm", "dose")


def mirror(folder: Path, project: str) -> str | None:
    """Send the tables, summary and figures. Returns a warning if that failed, and never raises."""
    own = folder.absolute() / ".wandb"
    environment = {
        "WANDB_ERROR_REPORTING": "false",
        **os.environ,
        **{f"WANDB_{name}": str(own) for name in ("DIR", "CACHE_DIR", "DATA_DIR", "ARTIFACT_DIR")},
    }
    # A process of its own can be ended when it hangs, and leaves no threads or hooks in ours.
    command = [sys.executable, "-P", "-m", "titer.runs.tracker", str(own.parent), project]
    try:
        finished = subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            errors="replace",
            timeout=TIMEOUT_SECONDS,
        )
        if finished.returncode == 0:
            return None
        cause = finished.stdout.strip() or f"exit status {finished.returncode}"
    except subprocess.TimeoutExpired:
        cause = f"not finished after {TIMEOUT_SECONDS} s"
    except (OSError, ValueError) as error:
        cause = str(error)
    # Keys also come from ~/.netrc, so they are found by their shape: 40 or more characters.
    cause = re.sub(r"[\w-]{40,}", "[key]", " ".join(cause.split()))[:300].rstrip(".")
    return f"The Weights & Biases mirror was not updated ({cause}); the local results are complete."


def _send(folder: Path, project: str) -> None:
    import wandb

    from titer.report.tables import read_csv

    summary = json.loads((folder / "summary.json").read_bytes())
    id_file = folder / ".wandb" / "run-id"
    if not id_file.exists():
        write_atomically(id_file, uuid.uuid4().hex)
    # This process only copies files: its machine, code and console say nothing about the study.
    settings = wandb.Settings(
        x_disable_meta=True,
        x_disable_stats=True,
        x_disable_machine_info=True,
        sagemaker_disable=True,
        disable_git=True,
        disable_code=True,
        x_save_requirements=False,
        console="off",
        silent=True,
    )
    with wandb.init(
        project=project, name=folder.name, id=id_file.read_text(), resume="allow", settings=settings
    ) as run:
        # Whole tables replace the last ones, so a repeated mirror doubles no curve.
        media: dict[str, Any] = {}
        for path in sorted(folder.glob("tables/*.csv")):
            table = read_csv(path)
            table = table.astype(object).where(table.notna(), None)
            media[f"tables/{path.stem}"] = wandb.Table(dataframe=table, allow_mixed_types=True)
            if path.stem == "training" and len(table):
                thinned = table.iloc[:: math.ceil(len(table) / CHART_ROWS)]
                for name in table.columns.intersection(CURVES):
                    points = wandb.Table(dataframe=thinned[["run", "step", name]].dropna())
                    media[f"training/{name}"] = wandb.plot.line(points, "step", name, "run", name)
        for path in sorted(folder.glob("figures/*.png")):
            media[f"figures/{path.stem}"] = wandb.Image(str(path))
        run.log(media)
        run.summary.update(summary)


if __name__ == "__main__":
    try:
        _send(Path(sys.argv[1]), sys.argv[2])
    except Exception as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == "wandb"
        print("it needs `pip install wandb`" if absent else error)
        sys.exit(1)
