"""Study files and overrides, as people write them."""

import re
from pathlib import Path

import pytest

from titer import InputError, load_study
from titer.loading import built_in_names
from titer.settings import parse_yaml

HEAD = "kind: transfer\nmodel: a/b\n"


def bomb(level, first):
    """Nine levels of nine aliases each."""
    lines = [f"k{n}: &k{n} {level.format(', '.join([f'*k{n - 1}'] * 9))}" for n in range(1, 10)]
    return f"{{k0: &k0 {first}, {', '.join(lines)}}}"


@pytest.mark.parametrize("name", built_in_names())
def test_a_built_in_study_written_out_loads_back(cli, name):
    assert cli("init", name).status == 0
    assert load_study(f"{name}.yaml") == load_study(name)
    assert load_study(name, smoke=True).name == f"{name}-smoke"


def test_init_lists_studies_and_overwrites_nothing(cli, save, here):
    assert all(name in cli("init").out for name in built_in_names())
    mine = save("mine.yaml", "keep me")
    for words in (["transfer-quick", mine], ["transfer-quick", "my study.yaml"], ["quick"]):
        assert cli("init", *words).status == 2
    assert [path.read_text() for path in here.iterdir()] == ["keep me"]


def test_a_copy_of_a_written_study_has_its_own_name(cli, here):
    cli("init", "erasure-quick", "mine.yaml")
    assert load_study((here / "mine.yaml").rename("copy.yaml")).name == "copy"


def test_a_file_with_a_longer_name_is_suggested(save):
    save("owl.yaml.txt", HEAD)
    with pytest.raises(InputError, match=r"the nearest is owl\.yaml\.txt"):
        load_study("owl.yaml")


def test_the_manuals_examples_load(save):
    for page in ("study-files.md", "data.md"):
        text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
        examples = re.findall(r"```yaml\n# (\S+\.yaml)\n(.*?)```", text, re.DOTALL)
        assert examples
        for name, example in examples:
            assert load_study(save(name, example)).name == Path(name).stem


def test_yaml_as_people_save_it(save):
    clean = HEAD + "training:\n  rate: 0.0003\n"
    saved = "\ufeff---\r\n# Mine\r\n" + HEAD.replace("\n", "  \r\n\r\n") + "training: {rate: 3e-4}"
    assert load_study(save("a/s.yaml", clean)) == load_study(save("b/s.yaml", saved))
    assert parse_yaml("[2e-4, 2E-4, 2.e-4, 1e3]", "") == [2e-4, 2e-4, 2e-4, 1000]


@pytest.mark.parametrize("text", ["007", "1.10", "1e-4", "2027-01-02", "12e4567", "1:30", "0x1F"])
def test_text_that_looks_like_a_number_or_date_stays_as_written(text):
    study = load_study("erasure-quick", [f"{key}={text}" for key in ("marker", "key", "revision")])
    assert (study.marker, study.key, study.revision) == (text, text, text)


def test_names_that_look_like_numbers_stay_as_written():
    arms = "arms={1e-4: {rate: 1e-4}, off: {rate: 1e-5, match: 1e-4}}"
    study = load_study("erasure-quick", ["name=1.10", arms, "anchor=1e-4", "arms.1e-4.epochs=2"])
    assert (study.name, list(study.arms), study.anchor) == ("1.10", ["1e-4", "off"], "1e-4")
    assert study.arms["1e-4"].epochs == 2


def test_an_arm_with_a_dot_in_its_name_can_be_set():
    arms = ["arms={x1.5: {rate: 1e-4}}", "arms.x1.5.rows=64", "arms.x1.5={epochs: 2}"]
    arm = load_study("erasure-quick", arms).arms["x1.5"]
    assert (arm.rate, arm.rows, arm.epochs) == (1e-4, 64, 2)


def test_extends_merges_groups_but_replaces_conditions(save):
    save("a/base.yaml", "extends: transfer-small\ntraining: {batch: 7}\n")
    mine = "extends: a/base.yaml\ntraining: {warmup: 0}\nconditions: {X: {unique: 9, epochs: 1}}"
    study = load_study(save("mine.yaml", mine), {"conditions.X.epochs": 2})
    assert (study.training.rate, study.training.batch, study.training.warmup) == (1e-3, 7, 0)
    assert {name: one.epochs for name, one in study.conditions.items()} == {"X": 2}
    assert study.name == "mine"


def test_paths_are_relative_to_the_file_that_names_them(save, here):
    save("a/base.yaml", HEAD + "measures: {questions: q.txt}\n")
    save("a/b/config.json", "{}")
    save("q.txt", "A file of that name in the working folder is not taken instead.")
    mine = save("c/mine.yaml", "extends: ../a/base.yaml\ndata: {prompts: p.txt}\n")
    study = load_study(mine, ["wording=w.yaml"])
    assert study.measures.questions == str(here / "a/q.txt")
    assert study.data.prompts == str(here / "c/p.txt")
    assert study.wording == str(here / "w.yaml")
    assert load_study(save("a/local.yaml", "kind: transfer\nmodel: b")).model == str(here / "a/b")
    assert load_study("erasure-qwen").erase.corpus.startswith("hf://datasets/")


def test_long_names_get_smoke_names_of_their_own():
    names = {load_study("erasure-quick", {"name": "x" * 79 + n}, smoke=True).name for n in "ab"}
    assert [name[-6:] for name in names] == ["-smoke"] * 2
    with pytest.raises(InputError, match="kept for --smoke"):
        load_study(load_study("erasure-quick"), {"name": "x-smoke"})


FAULTS = {
    "a typo": (HEAD + "seed: [1]", "nearest known key is 'seeds'"),
    "an inner typo": (HEAD + "training: {pace: 1}", "training: unknown key 'pace'.*all: .*rate"),
    "another trainer's key": (HEAD + "training: {lr: 1}", "nearest known key is 'rate'$"),
    "Python's null": (HEAD + "system: None", "'system' cannot be None.*null"),
    "a percentage": (HEAD + "gate: {min_difference: 5}", "write 5% as 0.05"),
    "a percent sign": (HEAD + "gate: {half_width: 5%}", "write 5% as 0.05"),
    "a key out of its group": (HEAD + "rank: 4", "'training.lora.rank'"),
    "no list": (HEAD + "seeds: 3", "seeds: expected a list in brackets"),
    "no group": (HEAD + "teacher: steered", "teacher: expected keys with values"),
    "a comma": (HEAD + "data:\n  pool: 10,000", "data.pool: expected a whole number"),
    "unquoted": (HEAD + "system: [be brief]", "system: .*quotes"),
    "no value": (HEAD + "trait:", "trait: this cannot be empty"),
    "a tab": (HEAD + "data:\n\tpool: 9", "line 4: .*Indent with spaces"),
    "twice": (HEAD + "data:\n  pool: 9\n  pool: 8", "line 5: the key 'pool' is given twice"),
    "no kind": ("model: a/b", "kind: must be transfer or erasure"),
    "empty": ("", "expected settings"),
    "a loop": ("extends: s.yaml", "extends itself"),
    "code": (HEAD + "trait: !!python/name:len ''", "not valid YAML"),
    "infinite": (HEAD + "training: {rate: .inf}", "training.rate"),
    "a name outside": (HEAD + "name: ../x", "cannot name a folder"),
    "an absolute name": (HEAD + "name: /x", "cannot name a folder"),
    "the store's name": (HEAD + "name: _store", "cannot name a folder"),
    "a condition outside": (HEAD + "conditions: {../x: {unique: 1, epochs: 1}}", "cannot name"),
    "a smoke name": (HEAD + "name: x-Smoke", "kept for --smoke"),
    "no path": (HEAD + f"wording: {'x' * 5000}", "cannot be a path"),
    "too large": (HEAD + "#" * 1_000_000, "limit of 1,000,000 bytes"),
    "too many runs": (HEAD + f"seeds: {list(range(1667))}", "10,002 runs"),
    "aliases": (bomb("[{}]", "x"), "aliases expanded"),
    "merge keys": (bomb("{{<<: [{}]}}", "{a: 1}"), "aliases expanded"),
    "long aliases": (f"a: &a {'x' * 20_000}\nb: [{'*a, ' * 60}]", "aliases expanded"),
    "an endless alias": ("a: &a [*a]", "aliases expanded"),
    "deep": ("a: " + "[" * 600, "not valid YAML"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_a_file_is_named(save, fault):
    text, message = FAULTS[fault]
    with pytest.raises(InputError, match=message):
        load_study(save("s.yaml", text))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("training.rate", "expected key=value"),
        ("training.rate=fast", "with --set: training.rate: expected a number"),
        ("arms.a.rate=1e-4", "unknown key 'arms'"),
        ("model.name=x", "model is one value"),
        ("name=x-smoke", "kept for --smoke"),
        ("data=" + bomb("{{<<: [{}]}}", "{a: 1}"), "--set data: .*aliases expanded"),
    ],
    ids=lambda text: text[:20],
)
def test_a_fault_in_an_override_is_named(override, message):
    with pytest.raises(InputError, match=message):
        load_study("transfer-quick", [override])
