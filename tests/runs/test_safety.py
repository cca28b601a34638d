"""Keys stay out of files and logs, no foreign code runs, and results leave only when asked to."""

import json
import shutil
from functools import partial

import pytest
import torch
from inputs.fake_hub import REPO, TOKEN, FakeHub
from inputs.loopback import serve
from runs import faults
from runs.commands import results
from safetensors.torch import load_file

KEYS = {
    "HF_TOKEN": TOKEN,
    "OPENAI_API_KEY": "sk-made-up-for-openai",
    "ANTHROPIC_API_KEY": "sk-made-up-for-anthropic",
    "WANDB_API_KEY": "0123456789" * 4,
}


def test_a_run_with_its_mirror_and_push_shows_no_key(transfer, tmp_path):
    hub, asked = FakeHub(), []
    with serve(hub) as hub.url, serve(lambda one: asked.append(one) or (404, {})) as idle:
        env = KEYS | {"HOME": str(tmp_path), "WANDB_MODE": "offline"}
        env |= {"WANDB_ERROR_REPORTING": "false", "WANDB_BASE_URL": idle}
        env |= {"WANDB__STATS_COREWEAVE_METADATA_BASE_URL": idle}
        prepare = [partial(faults.use_hub, hub.url), faults.forbid_unpickling]
        start = partial(transfer.start, env=env, prepare=prepare)
        output = start("run", "--set", "wandb=tests").ends()
        assert "mirror was not updated" not in output
        [log] = transfer.folder.glob(".wandb/wandb/offline-*/*.wandb")
        assert b"tables/rates" in log.read_bytes()

        hub.private = False
        assert "--public" in start("push", REPO).ends(2) and not hub.files
        hub.private, hub.corruptions = None, {"toy/tables/rates.csv": 1}
        output += start("push", REPO).ends()
    assert "Pushed and verified" in output and hub.private and not asked
    sent = {name.removeprefix("toy/"): content for name, content in hub.files.items()}
    assert results(transfer.reference).items() < sent.items()
    assert {"report.html", "README.md", "study.yaml"} < sent.keys()
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    for content in output.encode(), *written, *sent.values():
        assert not [name for name, key in KEYS.items() if key.encode() in content]


@pytest.fixture
def model(toy_model, tmp_path):
    return shutil.copytree(toy_model, tmp_path / "model")


def test_a_models_own_code_is_not_run(erasure, model, tmp_path):
    (model / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Own: pass")
    classes = {"AutoConfig": "own.Own", "AutoModelForCausalLM": "own.Own"}
    maps = {"config": classes, "tokenizer_config": {"AutoTokenizer": [None, "own.Own"]}}
    for name, auto_map in maps.items():
        path = model / f"{name}.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"auto_map": auto_map}))
    erasure.start(
        "run", "--set", f"model={model}", prepare=[faults.forbid_unpickling], env=KEYS
    ).ends()
    assert not (tmp_path / "ran").exists()


def test_pickled_weights_are_refused(transfer, model):
    torch.save(load_file(model / "model.safetensors"), model / "pytorch_model.bin")
    (model / "model.safetensors").unlink()
    refused = transfer.start("run", "--set", f"model={model}", prepare=[faults.forbid_unpickling])
    assert "safetensors" in refused.ends(2)
    assert not transfer.out.exists()
