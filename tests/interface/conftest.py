import json
import sys
from typing import NamedTuple

import pytest

from titer.cli import main


class Ran(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def cli(here, monkeypatch, capsys):
    def call(*words):
        monkeypatch.setattr(sys, "argv", ["titer", *map(str, words)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        return Ran(ended.value.code, *capsys.readouterr())

    return call


@pytest.fixture
def save(here):
    """Writes text as it is, a list as JSON Lines and a study as JSON, which is YAML too."""

    def write(name, content):
        path = here / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str):
            content = "\n".join(
                map(json.dumps, content if isinstance(content, list) else [content])
            )
        path.write_text(content, encoding="utf-8", newline="")
        return path

    return write


@pytest.fixture
def no_figure_files(monkeypatch):
    """Drawing takes most of a toy study's time, and the report's own tests cover it."""
    from matplotlib.figure import Figure

    blank = Figure(figsize=(0.1, 0.1))
    savefig = Figure.savefig
    monkeypatch.setattr(
        Figure, "savefig", lambda _, *given, **named: savefig(blank, *given, **named)
    )


@pytest.fixture
def qwen_folder(reference_data):
    return reference_data / "qwen2.5-7b-instruct"
