import hashlib
import random
import shutil

import pytest
from inputs.fake_hub import REPO, TOKEN

from titer.errors import InputError, TiterError
from titer.runs import push
from titer.runs.model_card import model_card
from titer.runs.push import push_folder

WEIGHTS = "cats/adapters/A/step-2/adapter_model.safetensors"


def assert_complete(hub, folder):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    local = {path.relative_to(folder.parent).as_posix(): path.read_bytes() for path in paths}
    assert {name: hub.files.get(name) for name in local} == local


def test_a_push_is_private_whole_and_one_commit(hub, study_folder):
    progress = []
    url = push_folder(study_folder, REPO, on_progress=lambda *counts: progress.append(counts))
    assert url == f"{hub.url}/{REPO}/tree/main/cats"
    assert hub.private and len(hub.commits) == 1
    assert_complete(hub, study_folder)
    assert (progress[0], progress[-1]) == ((0, 11), (11, 11))
    card = hub.files["README.md"].decode()
    assert "base_model: maker/small-model" in card and "31 points more" in card
    assert f"{REPO!r}, subfolder='cats/adapters/A/step-2'" in card and "![" not in card


def test_hidden_files_stay_and_linked_adapters_go(hub, study_folder, tmp_path):
    (study_folder / ".wandb").mkdir()
    for name in (".wandb/debug.log", ".lock", "tables/.draft"):
        (study_folder / name).write_text("private")
    (study_folder / "adapters/A").rename(tmp_path / "stored")
    (study_folder / "adapters/A").symlink_to(tmp_path / "stored")
    push_folder(study_folder, REPO)
    assert hub.files[WEIGHTS] == b"weights" and b"private" not in hub.files.values()


def test_a_second_push_sends_only_what_changed(hub, study_folder):
    push_folder(study_folder, REPO)
    push_folder(study_folder, REPO)
    (study_folder / "report.md").write_text("# cats\n\nA new finding.\n")
    push_folder(study_folder, REPO)
    assert hub.commits[1:] == [["README.md", "cats/README.md", "cats/report.md"]]


def test_two_studies_share_a_repository(hub, study_folder):
    push_folder(study_folder, REPO)
    before = dict(hub.files)
    owls = shutil.copytree(study_folder, study_folder.with_name("owls"))
    push_folder(owls, REPO)
    assert_complete(hub, owls)
    assert before.items() < hub.files.items() and b"# owls" in hub.files["owls/README.md"]


def test_a_card_that_the_user_wrote_is_kept(hub, study_folder):
    (study_folder / "README.md").write_text("My notes")
    push_folder(study_folder, REPO)
    assert hub.files["cats/README.md"] == hub.files["README.md"] == b"My notes"


def test_a_public_repository_must_be_asked_for(hub, study_folder):
    hub.private = False
    with pytest.raises(InputError, match="already exists and is public"):
        push_folder(study_folder, REPO)
    assert not hub.files and not hub.objects
    push_folder(study_folder, REPO, private=False)
    assert_complete(hub, study_folder)


@pytest.mark.parametrize("seed", range(4))
def test_dropped_connections_and_corruption_are_repaired(hub, study_folder, monkeypatch, seed):
    monkeypatch.setattr(push, "FILES_PER_COMMIT", 3)
    dropped = random.Random(seed).sample(range(1, 22), 4)
    hub.drops = lambda request: len(hub.requests) in dropped
    hub.corruptions = {WEIGHTS: 1, "cats/summary.json": 2}
    push_folder(study_folder, REPO)
    assert len(hub.requests) > max(dropped) and not any(hub.corruptions.values())
    assert_complete(hub, study_folder)


@pytest.mark.parametrize("name", [WEIGHTS, "cats/report.md"])
def test_a_file_that_never_arrives_whole_fails_the_push(hub, study_folder, name):
    hub.corruptions = {name: 99}
    with pytest.raises(TiterError, match=f"incomplete: {name} differs"):
        push_folder(study_folder, REPO)
    assert hub.commits[1:] == [[name]] * push.FRUITLESS_ROUNDS


def test_a_push_cut_off_fails_and_then_resumes(hub, study_folder, monkeypatch):
    monkeypatch.setattr(push, "FILES_PER_COMMIT", 4)
    hub.drops = lambda request: len(hub.commits) == 2
    with pytest.raises(TiterError, match="incomplete"):
        push_folder(study_folder, REPO)
    hub.drops = lambda request: False
    push_folder(study_folder, REPO)
    assert [len(commit) for commit in hub.commits] == [4, 4, 3]
    assert_complete(hub, study_folder)


def test_a_refused_commit_fails_the_push_with_the_hubs_reason(hub, study_folder):
    hub.commit = lambda request: (400, {"error": "storage quota reached"})
    with pytest.raises(TiterError, match=r"incomplete: .*storage quota reached"):
        push_folder(study_folder, REPO)


def test_a_repository_that_lists_xet_hashes_is_checked_too(hub, study_folder, tmp_path):
    hf_xet = pytest.importorskip("hf_xet")

    def describe(path, content):
        if path not in hub.large:
            return {"oid": hashlib.sha256(f"blob {len(content)}\0".encode() + content).hexdigest()}
        (tmp_path / "held").write_bytes(content)
        return {"oid": "0" * 64, "xetHash": hf_xet.hash_files([str(tmp_path / "held")])[0].hash}

    hub.describe, hub.corruptions = describe, {WEIGHTS: 1}
    push_folder(study_folder, REPO)
    assert hub.commits[1:] == [[WEIGHTS]]


def test_a_refused_token_is_explained_and_not_shown(hub, study_folder, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", f"{TOKEN}_wrong")
    with pytest.raises(TiterError, match="hf auth login") as refusal:
        push_folder(study_folder, REPO)
    assert TOKEN not in str(refusal.value)


def test_bad_input_is_refused_before_the_hub_is_asked(hub, study_folder):
    with pytest.raises(InputError, match="OWNER/NAME"):
        push_folder(study_folder, "a/b/c")
    with pytest.raises(InputError, match="no report"):
        push_folder(study_folder.parent, REPO)
    shutil.rmtree(study_folder / "adapters")
    with pytest.raises(InputError, match=r"adapter_model\.safetensors is missing"):
        push_folder(study_folder, REPO)
    assert hub.requests == []


def test_a_model_in_a_folder_is_no_base_model_for_the_hub(study_folder):
    (study_folder / "study.yaml").write_text("model: /models/small\n")
    assert "base_model" not in model_card(study_folder, REPO)
