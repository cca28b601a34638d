import json
import os
import time

import pytest
from inputs.loopback import serve
from PIL import Image

from titer.runs import tracker
from titer.runs.tracker import mirror

KEY = "0123456789" * 4


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    """W&B offline, with all reporting and detection off. Its addresses lead to an idle server."""
    for name in [name for name in os.environ if name.startswith(("WANDB_", "XDG_"))]:
        monkeypatch.delenv(name)
    requests = []
    with serve(lambda request: requests.append(request.path) or (404, {})) as url:
        variables = {
            "MODE": "offline",
            "API_KEY": KEY,
            "ERROR_REPORTING": "false",
            "BASE_URL": url,
            "_STATS_COREWEAVE_METADATA_BASE_URL": url,
            **dict.fromkeys(["_DISABLE_META", "_DISABLE_STATS", "_DISABLE_MACHINE_INFO"], "true"),
        }
        for name, value in variables.items():
            monkeypatch.setenv(f"WANDB_{name}", value)
        (tmp_path / "home").mkdir()
        monkeypatch.setenv("HOME", str(tmp_path / "home"))
        yield
    assert requests == []


def test_a_study_is_mirrored_twice_into_one_run(study_folder, tmp_path):
    (study_folder / "figures").mkdir()
    Image.new("RGB", (4, 4)).save(study_folder / "figures" / "main.png")
    before = {path for path in tmp_path.rglob("*") if path.is_file()}
    assert mirror(study_folder, "tests") is None
    assert mirror(study_folder, "tests") is None
    written = {path for path in tmp_path.rglob("*") if path.is_file()} - before
    assert all(path.is_relative_to(study_folder / ".wandb") for path in written)
    assert not [path for path in written if KEY.encode() in path.read_bytes()]
    logs = [path for path in written if path.suffix == ".wandb"]
    assert len(logs) == 2 and logs[0].name == logs[1].name
    for expected in (b"one epoch is enough", b"figures/main", b"training/loss"):
        assert expected in logs[0].read_bytes()
    table = next(path for path in written if path.match("tables/training_*.table.json"))
    assert json.loads(table.read_text())["data"][1] == ["A", 2, 1.25, 0.001, None, 0.001]


@pytest.mark.parametrize(
    ("module", "seconds", "cause"),
    [
        (f"raise RuntimeError('refused {KEY}')", 60, "refused [key]"),
        ("raise ModuleNotFoundError(name='wandb')", 60, "pip install wandb"),
        ("import os; os._exit(7)", 60, "exit status 7"),
        ("import time; time.sleep(600)", 1, "not finished after 1 s"),
    ],
)
def test_a_failure_or_hang_is_a_warning(
    study_folder, tmp_path, monkeypatch, module, seconds, cause
):
    (tmp_path / "wandb.py").write_text(module)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(tracker, "TIMEOUT_SECONDS", seconds)
    start = time.monotonic()
    assert cause in mirror(study_folder, "tests")
    assert time.monotonic() - start < seconds + 10
