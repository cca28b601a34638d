import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
import toy
from runs.commands import Command, differences, study_file


@dataclass
class Case:
    """A study, the folder that an undisturbed run of it left, and a workspace for the test."""

    file: Path
    reference: Path
    out: Path

    @property
    def folder(self):
        return self.out / self.reference.name

    def start(self, verb, *words, **options):
        return Command(verb, self.file, "--out", self.out, *words, **options)

    def status(self):
        return Command("status", "--json", "--out", self.out).ends()

    def copy_reference(self, **options):
        shutil.copytree(self.reference.parent, self.out, **options)

    def differences(self):
        return differences(self.folder, self.reference)


@pytest.fixture(scope="session")
def undisturbed(toy_model, tmp_path_factory):
    @cache
    def run(kind):
        folder, study = tmp_path_factory.mktemp(kind), getattr(toy, f"{kind}_study")(toy_model)
        file = study_file(study, folder)
        Command("run", file, "--out", folder / "out").ends()
        return file, folder / "out" / study["name"]

    return run


@pytest.fixture
def transfer(undisturbed, tmp_path):
    return Case(*undisturbed("transfer"), tmp_path / "out")


@pytest.fixture
def erasure(undisturbed, tmp_path):
    return Case(*undisturbed("erasure"), tmp_path / "out")


@pytest.fixture(params=["transfer", "erasure"])
def case(request):
    return request.getfixturevalue(request.param)
