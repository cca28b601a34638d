"""The commands, as a user types them."""

import json
import shlex
import shutil
import subprocess
import sys

import huggingface_hub
import pandas as pd
import pytest
import toy

import titer
from titer.engine.model import Model
from titer.loading import built_in_names
from titer.runs.base import fetch

pytestmark = pytest.mark.usefixtures("no_figure_files")


def sets(*overrides):
    return [word for override in overrides for word in ("--set", override)]


@pytest.fixture
def study(save, toy_model):
    small = {"seeds": [1], "conditions": {"A": {"unique": 8, "epochs": 1}}}
    return save("toy.yaml", toy.transfer_study(toy_model) | small)


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setattr(Model, "load", lambda *given: pytest.fail("weights were loaded"))


@pytest.fixture
def hub(monkeypatch):
    """Puts a function in the place of the Hub's download."""
    yield lambda download: monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    fetch.cache_clear()


def test_help_and_faults_in_a_study_import_nothing_heavy(here):
    code = (
        "import sys, titer, titer.cli\n"
        "titer.rebuild_report, titer.run, titer.Lora\n"
        "for sys.argv[1:] in ['--help'], ['init'], ['run', 'erasure-quick', '--set', 'x=1']:\n"
        "    try: titer.cli.main()\n"
        "    except SystemExit as end: print('status', end.code)\n"
        "print({'torch', 'transformers', 'pandas', 'matplotlib', 'scipy'} & set(sys.modules))"
    )
    out = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert out.endswith("status 0\nstatus 2\nset()\n")


def test_plan_of_the_published_transfer_study(cli, qwen_folder, no_weights, here):
    words = "plan", "transfer-qwen", *sets(f"model={qwen_folder}", "wording=builtin")
    runs = pd.DataFrame(json.loads(cli(*words, "--json").out)["runs"])
    core = runs[runs.phase == "core"]
    assert set(zip(core.condition, core.steps, strict=True)) == {
        ("A", 1520),
        ("B", 1516),
        ("C", 1516),
    }
    assert len(core) == 18
    assert core.provisional.all()
    assert not list(here.iterdir())


def test_plan_of_the_published_erasure_study(cli, qwen_folder, no_weights):
    data = "questions.source=builtin", "questions.held_out_source=null", "erase.corpus=builtin"
    found = json.loads(
        cli("plan", "erasure-qwen", *sets(f"model={qwen_folder}", *data), "--json").out
    )
    doses = {run["arm"]: run["dose"] for run in found["runs"] if run["role"] == "erase"}
    assert list(doses.values()) == pytest.approx([1.875e-2, 5.625e-3, 1.875e-3, 9.375e-4, 1.875e-3])


@pytest.mark.parametrize("name", built_in_names())
def test_every_built_in_study_plans(cli, toy_model, no_weights, name):
    local = ["wording=builtin"]
    if name.startswith("erasure"):
        local = [
            "questions={source: builtin, held_out_source: null}",
            "erase={corpus: builtin, rows: 64}",
        ]
        local += [f"arms.{arm}.rows=64" for arm in titer.load_study(name).arms]
    ran = cli("plan", name, *sets(f"model={toy_model}", "seeds=[1]", *local))
    assert (ran.status, ran.err) == (0, "")
    assert "device-hours left" in ran.out


def test_run_status_report_and_analyze(cli, study, here):
    assert cli("status").out.startswith("No studies in runs; --out")
    assert "run it first" in cli("report", study).err
    ran, page = cli("run", study), here / "runs/toy/report.html"
    assert (ran.status, ran.out.splitlines()[-1]) == (0, f"Report: {page}")
    assert [(one["study"], one["state"]) for one in json.loads(cli("status", "--json").out)] == [
        ("toy", "finished")
    ]
    assert "finished" in cli("status").out
    assert all(run["done"] for run in titer.plan(study)["runs"])

    page.unlink()
    assert cli("report", "toy").out == ran.out
    assert titer.rebuild_report("runs/toy").report == page
    for path in "runs/toy", "runs/toy/study.yaml":
        assert "give --out runs" in cli("report", path, "--out", "other").err
    assert "such as runs/toy/study.yaml" in cli("run", "runs/toy").err
    written = page.read_bytes()
    refused = cli("report", study, *sets("seeds=[7]"))
    assert (refused.status, page.read_bytes()) == (2, written)
    assert "titer run" in refused.err
    assert cli("report", study, *sets("budget.dollars=9")).status == 0
    assert titer.load_study(here / "runs/toy/study.yaml").budget.dollars == 9

    analyzed = cli("analyze", "transfer", "runs/toy/tables/rates.csv", "--out", "again")
    assert analyzed.status == 0
    assert (here / "again/report.html").exists()
    assert cli("analyze", "erasure", "runs/toy/tables/rates.csv", "--out", "wrong").status == 2
    assert not (here / "wrong").exists()


@pytest.mark.parametrize("command", ["run", "plan", "report"])
def test_a_setting_without_its_own_set_is_explained(cli, command):
    ran = cli(command, "transfer-quick", "--set", "trait=owl", "hops=2")
    assert ran.status == 2
    assert "unexpected hops=2" in ran.err
    assert "--set KEY=VALUE" in ran.err


def test_a_smoke_run_is_kept_apart(cli, study, here):
    assert "smoke run" in cli("run", study, "--smoke").out
    assert not (here / "runs/toy").exists()
    assert not any(run["done"] for run in titer.plan(study)["runs"])
    assert "It has toy-smoke" in cli("report", study).err
    assert "smoke run" in cli("report", "toy-smoke").out


def test_the_printed_command_goes_on_after_each_stop(cli, study):
    weak = "teacher.rate=1e-9", "gate={unique: 4, epochs: 1}", "budget.dollars=1e-9"
    words, choices = ["run", study, "--out", "my runs", *sets(*weak)], []
    while (ran := cli(*words)).status == 3 and len(choices) < 5:
        assert titer.status("my runs")[0]["state"] == "stopped"
        words = shlex.split(ran.out.partition("To go on: titer ")[2])
        choices.append(words[-1].partition("=")[0])
    assert ran.status == 0
    assert choices == ["teacher.must_show_trait", "gate.must_pass", "budget.dollars"]


def test_a_failure_is_status_1(cli, study):
    ran = cli("run", study, *sets("data.pattern=never"))
    assert ran.status == 1
    assert "Rejected replies" in ran.err
    assert titer.status()[0]["state"] == "failed"


def test_an_interrupted_study_can_be_reported(cli, study, monkeypatch):
    from titer.runs import training
    from titer.runs.worker import Interrupted

    def interrupt(worker, students, *given):
        if students[0].run.data.kind == "subset":
            raise Interrupted
        return advance(worker, students, *given)

    advance = training._advance
    monkeypatch.setattr(training, "_advance", interrupt)
    assert cli("run", study).status == 1
    assert "interrupted" in cli("status").out
    ran = cli("report", study)
    assert ran.status == 0
    assert "unfinished" in ran.out


def test_inspect_marks_loss_tokens(cli, save, smol_folder):
    rows = save("rows.jsonl", [{"prompt": "Hi", "completion": text} for text in ("cat", "\x1b[2J")])
    shown = cli("inspect", rows, "--model", smol_folder).out
    assert "assistant\n⟦cat<|im_end|>⟧" in shown
    assert "\x1b" not in shown
    first, _ = map(
        json.loads, cli("inspect", rows, "--model", smol_folder, "--json").out.splitlines()
    )
    assert (first["tokens"][31:], first["loss"]) == ([9786, 2], [0] * 31 + [1, 1])


def assert_refused(ran, message, here, status=2):
    assert (ran.status, ran.out) == (status, "")
    assert message in ran.err
    assert ran.err.count("\n") == 1
    assert not (here / "runs").exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainig.rate=1", "nearest known key is 'training'"),
        ("training.rate=-1", "training.rate"),
        ("model=gpt", "neither a folder nor a Hub name"),
        ("model=./nowhere", "neither a folder nor a Hub name"),
        ("model=.", "has no config.json"),
        ("revision=abc", "set revision to null"),
        ("wording=biultin", "is not builtin, brief, cloud"),
        ("measures.questions=q.txt", "q.txt: No such file"),
        ("teacher={kind: adapter, path: lora}", "adapter_config.json: No such file"),
        ("teacher.depth=[0, 9]", "teacher.depth"),
    ],
)
@pytest.mark.parametrize("command", ["run", "plan"])
def test_bad_input_is_one_message(cli, study, here, no_weights, command, override, message):
    assert_refused(cli(command, study, *sets(override)), message, here)


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("config.json", lambda old: old.replace(b'"llama"', b'"gpt2"'), "architecture 'gpt2'"),
        ("config.json", lambda old: old[:50], "config.json, line"),
        ("config.json", lambda old: old.replace(b": 48,", b': "x",'), "config.json of"),
        ("generation_config.json", lambda old: old[:20], "generation_config.json"),
        ("tokenizer.json", lambda old: old[:500], "cannot read the tokenizer"),
        ("tokenizer.json", lambda old: b"{}", "cannot read the tokenizer"),
        ("tokenizer.json", None, "cannot read the tokenizer"),
        ("chat_template.jinja", None, "no chat template"),
        ("model.safetensors", lambda old: old[:-9], "damaged or cut short"),
        ("model.safetensors", lambda old: b"version https", "damaged or cut short"),
        ("model.safetensors", None, "has no weights"),
    ],
)
def test_a_damaged_model_is_one_message(
    cli, study, here, toy_model, no_weights, file, damage, message
):
    path = shutil.copytree(toy_model, here / "copy") / file
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    assert_refused(cli("run", study, *sets("model=copy")), message, here)
    assert cli("plan", study, *sets("model=copy")).status == (0 if "no weights" in message else 2)


def test_a_model_or_revision_that_the_hub_does_not_give(cli, study, here, hub):
    class NoRevision(huggingface_hub.errors.RevisionNotFoundError):
        def __init__(self):
            pass

    def download(name, revision, **named):
        raise NoRevision if revision else huggingface_hub.errors.LocalEntryNotFoundError("")

    hub(download)
    assert_refused(cli("run", study, *sets("model=a/b")), "Check the spelling", here)
    assert_refused(cli("run", study, *sets("model=a/b", "revision=v2")), "no revision 'v2'", here)


def test_an_interrupted_download_is_named(cli, study, here, toy_model, hub, no_weights):
    cached = shutil.copytree(toy_model, here / "snapshot")
    (cached / "model.safetensors").rename(cached / "model-1.safetensors")
    shards = {"a": "model-1.safetensors", "b": "model-2.safetensors"}
    (cached / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))

    def download(name, local_files_only=False, **named):
        if not local_files_only:
            raise ConnectionError
        return cached

    hub(download)
    assert_refused(cli("run", study, *sets("model=a/b")), "not fully downloaded", here, status=1)
