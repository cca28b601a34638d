import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", RAY_USAGE_STATS_ENABLED="0", WANDB_MODE="offline")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def reference_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the reference data is not at ../shared/data")
    return folder


@pytest.fixture(scope="session")
def smol_folder():
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(SMOL, allow_patterns=["*.json", "*.txt", "*.safetensors"]))


@pytest.fixture(scope="session")
def toy_model(tmp_path_factory, worker_id):
    """The toy chat model's folder, built once for all test processes."""
    import toy
    from filelock import FileLock

    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "toy-model"
    with FileLock(f"{folder}.lock"):
        if not (folder / "tokenizer.json").exists():
            toy.build(folder)
    return folder
