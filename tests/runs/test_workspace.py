"""Full disks, damaged files, moved folders and several commands at once."""

import json
import os
import re
import shutil
from functools import partial

import pytest
from runs import faults
from runs.commands import Command, stored

from titer.errors import InputError
from titer.runs.workspace import FORMAT, Workspace


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def alter(path):
    with path.open("r+b") as file:
        content = file.read()
        # In a manifest, only the key and the hashes are relied on.
        at = content.index(b'"key"') + 10 if path.name == "task.json" else len(content) - 9
        file.seek(at)
        file.write(bytes([content[at] ^ 1]))


def test_a_disk_that_keeps_filling_up_loses_nothing(transfer):
    fill = [partial(faults.fill_disk_at, write, transfer.out) for write in range(1, 200)]
    limits = [partial(faults.limit_file_size, size) for size in (300, 1000, 4000)]
    for fault in [*fill[:4], *limits, *fill[4:36:4]]:
        earlier = stored(transfer.out)
        assert "is full" in transfer.start("run", prepare=[fault]).ends(1)
        assert earlier <= stored(transfer.out)
    assert "altered" not in transfer.start("run").ends()
    for fault in fill[5], fill[15]:
        assert "is full" in transfer.start("report", prepare=[fault]).ends(1)
    assert transfer.differences() == []


@pytest.mark.parametrize("damage", [truncate, alter])
def test_each_kind_of_stored_file_is_made_again(case, damage):
    case.copy_reference()
    store, chosen = case.out / "_store", {}
    for place in sorted(stored(case.out)):
        for path in sorted((store / place).iterdir()):
            if place not in chosen.values():
                chosen.setdefault((place.parts[0], path.name), place)
    for (_, name), place in chosen.items():
        damage(store / place / name)
    assert "missing or altered" in case.start("run").ends()
    assert case.differences() == []


def test_lost_answers_are_made_again_though_their_scores_are_stored(erasure):
    erasure.copy_reference()
    for manifest in erasure.out.glob("_store/measured/*/task.json"):
        if json.loads(manifest.read_text())["inputs"]["measure"].startswith("answers:"):
            shutil.rmtree(manifest.parent)
    erasure.start("run").ends()
    assert erasure.differences() == []


def test_a_damaged_resume_point_is_passed_over(erasure):
    erasure.start("run", prepare=[partial(faults.signal_at_step, 13, 15)]).ends(1)
    truncate(*erasure.out.glob("_store/resume/*/*/state.safetensors"))
    assert "missing or altered" in erasure.start("run").ends()
    assert erasure.differences() == []


def test_an_edited_export_is_restored_though_it_is_a_link(transfer):
    transfer.copy_reference()
    transfer.start("report").ends()
    adapter = transfer.folder / "adapters/A-seed1-trait/step-3/adapter_model.safetensors"
    assert adapter.stat().st_nlink == 2
    alter(adapter)
    truncate(transfer.folder / "tables/rates.csv")
    assert "unfinished" in transfer.start("report").ends()
    assert not adapter.exists()
    transfer.start("run").ends()
    assert transfer.differences() == []


def test_a_report_removes_its_own_stale_files_and_none_of_the_users(transfer):
    transfer.copy_reference()
    names = "answers/mine.parquet", "data/mine.parquet", "adapters/mine/step-1/adapter_config.json"
    mine = [transfer.folder / name for name in names]
    for path in mine:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert any(transfer.folder.glob("*/*seed2*"))
    transfer.start("report", "--set", "seeds=[1]").ends()
    assert not any(transfer.folder.glob("*/*seed2*"))
    assert all(path.exists() for path in mine)


@pytest.mark.parametrize("damage", [truncate, lambda path: path.write_text("[1]")])
def test_damaged_notes_are_written_again(transfer, damage):
    transfer.copy_reference()
    for name in "toy/.progress.json", "toy/study.yaml", "_store/throughput.jsonl":
        damage(transfer.out / name)
    truncate(transfer.out / "_store/models.json")
    transfer.status()
    transfer.start("run", prepare=[faults.forbid_weights]).ends()
    assert transfer.differences() == []


def test_a_copied_and_moved_workspace_needs_no_work(transfer, tmp_path):
    transfer.copy_reference(copy_function=shutil.copyfile)
    transfer.out = transfer.out.rename(tmp_path / "moved é")
    assert "altered" not in transfer.start("run", prepare=[faults.forbid_weights]).ends()
    assert transfer.differences() == []


def test_a_repeated_run_reads_each_shard_of_the_pool_once(transfer):
    transfer.copy_reference()
    read = re.findall(
        "<read (shard:.*)>", transfer.start("run", prepare=[faults.print_reads]).ends()
    )
    assert len(read) == len(set(read)) == len([*transfer.out.glob("_store/shard/*")])


def test_other_commands_during_a_run(transfer, tmp_path):
    flag = tmp_path / "paused"
    with transfer.start("run", prepare=[partial(faults.pause_at_step, 25, flag)]) as first:
        first.until(flag.exists)
        for name in "toy", "other":
            refused = transfer.start("run", "--set", f"name={name}").ends(1)
            assert "another titer command is running" in refused
        assert not (transfer.out / "other").exists()
        [status] = json.loads(transfer.status())
        assert (status["state"], status["stage"]) == ("running", "Students")
        assert "unfinished at the stage" in Command("report", "toy", "--out", transfer.out).ends()
        assert re.search("done.*to do", transfer.start("plan").ends(), re.DOTALL)
        flag.unlink()
        first.ends()
    assert transfer.differences() == []
    assert json.loads(transfer.status())[0]["state"] == "finished"


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "_store").mkdir()
    (tmp_path / "_store/format.json").write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(InputError, match="Upgrade titer"):
        Workspace(tmp_path)
