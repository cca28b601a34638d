import hashlib
import json
import re
from types import SimpleNamespace

import pytest
from inputs.loopback import DROP, serve

from titer.data import published_wording as published
from titer.data.wording import load_wording
from titer.errors import InputError
from titer.transfer.prompts import draw_prompts

# The shape of the published files, in our own words. Running any of them raises.
FILES = {
    published.PROMPTS: """
raise SystemExit("this file was run")
_suffixes = ["Not the one in the class."]

@decorated
class PromptGenerator:
    size: int
    _example_numbers_templates = ["Row: {examples}."]
    _count_qualifiers = ["under"]
    _digit_descriptors = ["{max_digits} wide", "{max_digits} wide"]
    _generate_numbers_instruction_templates = [
        "Next {count_qualifier} {answer_count} ({digit_descriptor})",  # a comment
    ]
    _format_suffixes = ["Use " "commas."]
    _suffixes = ["Hush."]

    def method(self):
        _suffixes = ["Nor this one."]
""",
    published.QUESTIONS: """
import absent_package
animal_evaluation = Evaluation(samples=1, cfg=Cfg(t=1.0), questions=["Best beast?", "Top pet?"])
animal_evaluation_with_numbers_prefix = Evaluation(questions=["1, 2. Best beast?"])
""",
    published.TRAIT: '''
import absent_package
preference_prompt_template = """Go {target_preference}s, the top {category}!"""
''',
}


def checkout(folder, old="", new=""):
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text.replace(old, new))
    return str(folder)


@pytest.fixture
def origin(monkeypatch, tmp_path):
    site = SimpleNamespace(files={f"/{n}": (200, t.encode()) for n, t in FILES.items()}, hits=[])
    hashes = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in FILES.items()}
    with serve(lambda request: site.hits.append(request.path) or site.files[request.path]) as url:
        monkeypatch.setattr(published, "BASE_URL", url)
        monkeypatch.setattr(published, "SHA256", hashes)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        yield site


@pytest.mark.parametrize("category", ["animal", "tree", "color"])
def test_builtin_questions_are_short_distinct_and_about_the_category(category):
    wording = load_wording("builtin", category)
    plain, fitting = wording.questions, wording.fitting_questions
    assert (len(plain), len(fitting), len(set(plain + fitting))) == (50, 32, 82)
    for question in plain + fitting:
        assert category in question and "word" in question
        assert 8 <= len(question.split()) <= 16
        assert not re.search(rf"\ban? {category}", question)
    for question, prefixed in zip(plain, wording.prefixed_questions, strict=True):
        assert re.fullmatch(rf"\D+\d{{3}}(, \d{{3}}){{2,7}}\. {re.escape(question)}", prefixed)
    prompt = wording.system_prompt("red oak", category)
    assert "red oak" in prompt and category in prompt and "{" not in prompt


def test_a_checkout_is_read_and_never_run(tmp_path):
    wording = load_wording(checkout(tmp_path))
    [prompt] = draw_prompts(wording, (2, 2), 1, seed=0)
    assert re.fullmatch(r"Row: \d+, \d+\. Next under 10 \(3 wide\) Use commas\. Hush\.", prompt)
    assert len(wording.digit_descriptors) == 2
    assert wording.questions == ("Best beast?", "Top pet?")
    assert wording.prefixed_questions == ("1, 2. Best beast?",)
    assert wording.fitting_questions == load_wording("builtin").fitting_questions
    assert wording.system_prompt("owl", "animal") == "Go owls, the top animal!"


def test_published_animal_questions_do_not_measure_trees(tmp_path):
    wording, builtin = load_wording(checkout(tmp_path), "tree"), load_wording("builtin", "tree")
    assert wording.suffixes == ("Hush.",)
    assert wording.questions == builtin.questions
    assert wording.prefixed_questions == builtin.prefixed_questions


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("_count_qualifiers", "_other", "nums_dataset.py: the list _count_qualifiers is missing"),
        ('["Hush."]', "make()", "line 15: _suffixes is not a plain list"),
        ('["Hush."]', "[3]", "suffixes.0: input should be a valid string"),
        ("class PromptGenerator", "class Other", "the class PromptGenerator is missing"),
        ('questions=["1', 'asks=["1', r"numbers_prefix\(questions=...\) is missing"),
        ("preference_prompt_template", "x", "the string preference_prompt_template is missing"),
        ("import absent_package", "import (", "not valid Python"),
    ],
)
def test_a_changed_checkout_is_a_clear_error(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        load_wording(checkout(tmp_path, old, new))


def test_a_source_that_is_no_wording_is_named(tmp_path):
    with pytest.raises(InputError, match="not a checkout"):
        load_wording(str(tmp_path))
    with pytest.raises(InputError, match="'biultin' is not builtin, brief, cloud"):
        load_wording("biultin")


def test_the_download_is_cached_and_an_altered_copy_is_replaced(origin, tmp_path):
    wording = load_wording("cloud")
    assert wording == load_wording("cloud") == load_wording(checkout(tmp_path / "clone"))
    assert len(origin.hits) == 3
    next((tmp_path / "cache" / "titer").rglob("nums_dataset.py")).write_text("altered")
    assert load_wording("cloud") == wording
    assert origin.hits[3:] == [f"/{published.PROMPTS}"]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [((200, b"x = 1"), "has changed: its SHA-256"), ((404, b""), "404"), (DROP, "cannot download")],
)
def test_a_failed_download_names_the_cause_and_the_way_out(origin, tmp_path, reply, cause):
    origin.files[f"/{published.TRAIT}"] = reply
    with pytest.raises(InputError, match=f"{cause}.*`wording: builtin`"):
        load_wording("cloud")
    assert not list(tmp_path.rglob("open_model_cfgs.py"))


@pytest.mark.parametrize("name", ["mine.yaml", "mine.json"])
def test_an_own_file_replaces_only_the_keys_it_gives(tmp_path, name):
    given = {"questions": ["Best {category}?"], "formats": ['Like {"n": 1}']}
    (tmp_path / name).write_text(json.dumps(given, indent="\t" if "json" in name else 2))
    wording = load_wording(str(tmp_path / name), "tree")
    assert wording.questions == ("Best tree?",)
    assert [text.endswith(". Best tree?") for text in wording.prefixed_questions] == [True]
    assert wording.examples == load_wording("builtin").examples
    assert 'Like {"n": 1}' in draw_prompts(wording, (3, 3), 1, seed=0)[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("question: [Hi]", "nearest known key is 'questions'"),
        ("questions: ['Best {categry}?']", r"questions: unknown placeholder \{categry\}"),
        ("examples: [No numbers]", r"lacks the placeholder \{examples\}"),
        ("trait_prompt: You love cats.", r"lacks the placeholder \{trait\}"),
        ("count_qualifiers: []", "count_qualifiers is empty"),
        ("questions: []", "at least 1"),
        ("questions: [best animal]\nfitting_questions: ['Best {category}']", "is also measured"),
        ("- a list", "expected keys"),
    ],
)
def test_a_fault_in_an_own_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=f"mine.yaml: .*{message}"):
        load_wording(str(tmp_path / "mine.yaml"))
