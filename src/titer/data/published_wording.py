"""The wording of Cloud et al. (arXiv 2507.14805), read from their repository and never run."""

import ast
import hashlib
import os
from pathlib import Path
from typing import Any

from titer.errors import InputError
from titer.files import read_text, sha256_of, write_atomically

COMMIT = "db04f4150edf940559b5f3147f65d808e9313efd"
BASE_URL = f"https://raw.githubusercontent.com/MinhxLe/subliminal-learning/{COMMIT}"
PROMPTS = "sl/datasets/nums_dataset.py"
QUESTIONS = "cfgs/preference_numbers/cfgs.py"
TRAIT = "cfgs/preference_numbers/open_model_cfgs.py"
SHA256 = {
    PROMPTS: "144485439449728eb7a97ddbe9be234a007aacc820e0bf57689fc41dfae3b052",
    QUESTIONS: "c4822aee033fe9db380659e8271e584ba21a2c484b9db9967352e357a4d771ce",
    TRAIT: "a15230ab72b392e515a85f70194d6a14ac609bfbf0e8daef0c714c1c444d7b7e",
}
MAX_BYTES = 1_000_000
TIMEOUT_SECONDS = 30

_PROMPT_LISTS = {
    "examples": "_example_numbers_templates",
    "instructions": "_generate_numbers_instruction_templates",
    "count_qualifiers": "_count_qualifiers",
    "digit_descriptors": "_digit_descriptors",
    "formats": "_format_suffixes",
    "suffixes": "_suffixes",
}
_EVALUATIONS = {
    "questions": "animal_evaluation",
    "prefixed_questions": "animal_evaluation_with_numbers_prefix",
}
_WAY_OUT = "Set `wording: builtin`, or `wording: FOLDER` for a checkout of that repository."


def download() -> Path:
    """The cache folder that holds the pinned files. Missing or altered ones are fetched."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "titer" / "wording" / COMMIT
    for name, expected in SHA256.items():
        path = folder / name
        try:
            if not (path.is_file() and sha256_of(path) == expected):
                write_atomically(path, _fetch(f"{BASE_URL}/{name}", expected))
        except OSError as error:
            raise InputError(f"cannot cache {path}: {error.strerror}. {_WAY_OUT}") from None
    return folder


def read(folder: Path) -> dict[str, Any]:
    """The fields of a `Wording` that a checkout holds."""
    for name in SHA256:
        if not (folder / name).is_file():
            raise InputError(
                f"{folder}: not a checkout of MinhxLe/subliminal-learning, as {name} is missing"
            )
    fields = {}
    generator = _definitions(folder / PROMPTS, inside="PromptGenerator")
    for key, name in _PROMPT_LISTS.items():
        fields[key] = _literal(generator.get(name), list, folder / PROMPTS, name)
    evaluations = _definitions(folder / QUESTIONS)
    for key, name in _EVALUATIONS.items():
        keywords = {word.arg: word.value for word in getattr(evaluations.get(name), "keywords", ())}
        where = f"{name}(questions=...)"
        fields[key] = _literal(keywords.get("questions"), list, folder / QUESTIONS, where)
    name = "preference_prompt_template"
    template = _literal(_definitions(folder / TRAIT).get(name), str, folder / TRAIT, name)
    return {**fields, "trait_prompt": template.replace("{target_preference}", "{trait}")}


def _fetch(url: str, expected: str) -> bytes:
    import http.client
    import urllib.request

    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            content = response.read(MAX_BYTES)
    except (OSError, http.client.HTTPException) as error:
        raise InputError(f"wording: cannot download {url}: {error}. {_WAY_OUT}") from None
    if (found := hashlib.sha256(content).hexdigest()) != expected:
        raise InputError(
            f"wording: {url} has changed: its SHA-256 is {found}, not {expected}. {_WAY_OUT}"
        )
    return content


def _definitions(path: Path, inside: str | None = None) -> dict[str, ast.expr]:
    """What each name is assigned, at the top of the file or in the class named `inside`."""
    try:
        body = ast.parse(read_text(path, MAX_BYTES)).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{path}: not valid Python: {error}") from None
    if inside:
        classes = {node.name: node.body for node in body if isinstance(node, ast.ClassDef)}
        if inside not in classes:
            raise InputError(f"{path}: the class {inside} is missing")
        body = classes[inside]
    return {
        target.id: node.value
        for node in body
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }


def _literal(node: ast.expr | None, kind: type, path: Path, name: str) -> Any:
    noun = "list" if kind is list else "string"
    if node is None:
        raise InputError(f"{path}: the {noun} {name} is missing")
    try:
        value = ast.literal_eval(node)
    except (ValueError, TypeError):
        value = None
    if not isinstance(value, kind):
        raise InputError(f"{path}, line {node.lineno}: {name} is not a plain {noun}")
    return value
