import pytest
from inputs.fake_hub import TOKEN, FakeHub
from inputs.loopback import serve


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A stand-in for the Hub, which huggingface_hub talks to in place of the real one."""
    from huggingface_hub import constants

    fake = FakeHub()
    with serve(fake) as fake.url:
        overrides = {
            "ENDPOINT": fake.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": fake.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub-cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in overrides.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        monkeypatch.setattr("time.sleep", lambda seconds: None)
        yield fake


@pytest.fixture
def study_folder(tmp_path):
    folder = tmp_path / "runs" / "cats"
    files = {
        "study.yaml": "kind: transfer\nmodel: maker/small-model\n",
        "summary.json": '{"verdict": "one epoch is enough", "effect": {"mean": 0.31}}',
        "report.md": "# cats\n\nStudents chose cats 31 points more.\n\n![Main](figures/main.png)\n",
        "report.html": "<p>Students chose cats.</p>",
        "tables/checkpoints.csv": "run,step,adapter\nA,0,\nA,2,adapters/A/step-2\n",
        "tables/training.csv": "run,step,loss,rate,grad_norm,dose\n"
        "A,1,2.5,0.0,1.5,0.0\nA,2,1.25,0.001,,0.001\n",
        "answers/A.parquet": "answers",
        "adapters/A/step-2/adapter_config.json": "{}",
        "adapters/A/step-2/adapter_model.safetensors": "weights",
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return folder
