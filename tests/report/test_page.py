import html
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from report.simulated import erasure_tables, trait_tables, transfer_tables

from titer.erasure import report as erasure
from titer.report import page
from titer.report.context import Check, Context
from titer.transfer import report as transfer

HOSTILE = "<script>$x^$|*a*"
CONTEXT = Context(
    "study",
    subject=HOSTILE,
    notices=["A notice."],
    checks=[Check("The gate", np.False_, HOSTILE, pd.DataFrame({HOSTILE: [np.nan, 0.5]}))],
    provenance={"versions": {"torch": "2.13"}, "seconds": float("nan")},
)
KINDS = {
    "transfer": (transfer.publish, transfer_tables),
    "erasure": (erasure.publish, erasure_tables),
    "trait": (erasure.publish_trait, trait_tables),
}


def summary_in(folder):
    return json.loads((folder / "summary.json").read_text(), parse_constant=pytest.fail)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A whole transfer report, with awkward text wherever a user or a model can put some."""
    folder = tmp_path_factory.mktemp("report")
    tables = transfer_tables(HOSTILE, "=1+1", conditions={"_$x^$": 100, "[a](b)": 800})
    transfer.publish(folder, tables, CONTEXT)
    return folder


@pytest.fixture
def unrendered(monkeypatch):
    """Every panel is still drawn, but not laid out or saved, which takes most of the time."""

    def draw(plot):
        for panel in plot.panels:
            panel(Figure().subplots())
        return {"png": b"", "svg": b""}

    monkeypatch.setattr(page, "render", draw)


def test_the_report_is_complete_and_in_order(folder):
    summary = summary_in(folder)
    assert (folder / "figures" / "main.png").read_bytes().startswith(b"\x89PNG")
    assert {"tables/contrasts.csv", "tables/fit.csv", "figures/hops.svg"} <= set(summary["files"])
    assert summary["provenance"] == {"versions": {"torch": "2.13"}, "seconds": None}
    assert summary["findings"][-1].startswith("1 check failed.")
    for name in "report.html", "report.md":
        text = (folder / name).read_text()
        marks = ["A notice.", "The trait transferred", "Figures", "Checks", "Sample answers"]
        assert sorted(marks, key=text.index) == marks
    assert not re.search(r'(src|href)="(?!data:)', (folder / "report.html").read_text())


def test_text_stays_text(folder):
    markdown = MarkdownIt("commonmark").enable("table").render((folder / "report.md").read_text())
    for text in markdown, (folder / "report.html").read_text():
        assert not re.search("<script|<em>|<a ", text)
        assert f"<th>{html.escape(HOSTILE)}</th>" in text
    assert "'=1+1" in (folder / "tables" / "samples.csv").read_text()
    assert "_$x^$: 100 examples" in (folder / "figures" / "main.svg").read_text()


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_in_a_browser_wide_and_narrow(folder, tmp_path):
    # Frames, because a headless window cannot be as narrow as a phone.
    report = html.escape((folder / "report.html").read_text())
    frames = "".join(
        f'<iframe width={width} height=800 srcdoc="{report}"></iframe>' for width in (1280, 360)
    )
    script = """onload = () => document.body.textContent = JSON.stringify(
        Array.from(frames, ({document: page}) => ({
            overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
            answer: page.querySelector('.finding').getBoundingClientRect().bottom,
            images: [...page.images].filter(image => image.naturalWidth > 0).length})))"""
    (tmp_path / "frames.html").write_text(f"<meta charset=utf-8>{frames}<script>{script}</script>")
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    flags = [f"--disable-{name}" for name in quiet] + ["--no-sandbox"] * (os.geteuid() == 0)
    flags += ["--headless", "--no-first-run", f"--user-data-dir={tmp_path / 'profile'}"]
    command = ["chromium", *flags, "--dump-dom", (tmp_path / "frames.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    wide, narrow = json.loads(re.search(r"<body>(.*)</body>", shown)[1])
    for view in wide, narrow:
        assert not view["overflows"]
        assert view["answer"] < 800
        assert view["images"] == len(list(folder.glob("figures/*.svg")))


def test_a_stopped_study_shows_its_checks_and_removes_only_our_stale_files(folder, tmp_path):
    out = shutil.copytree(folder, tmp_path / "study")
    mine = [out / "figures" / "mine.png", out / "tables" / "mine.csv", tmp_path / "outside.csv"]
    for path in mine:
        path.touch()
    with (out / ".tables.txt").open("a") as listing:
        listing.write("../../outside.csv\n")
    assert transfer.publish(out, {}, CONTEXT).findings == []
    assert [*out.glob("figures/*"), *out.glob("tables/*"), *tmp_path.glob("*.csv")] == mine
    assert re.findall("## (.*)", (out / "report.md").read_text()) == [
        "Checks",
        "The gate: failed",
        "How this was run",
    ]


def keep(condition):
    def cut(table):
        try:
            return table.query(condition)
        except pd.errors.UndefinedVariableError:
            return table

    return cut


@pytest.mark.parametrize(
    ("kind", "cut", "claim"),
    [
        *((kind, lambda table: table[:0], None) for kind in KINDS),
        ("transfer", keep("step == 0"), None),
        ("transfer", keep("step in (0, 20) and seed == 1"), "in one seed"),
        ("transfer", keep("condition != 'A' or (seed < 3 and step < 40)"), "2 seeds only"),
        ("transfer", keep("(condition == 'A') == (seed == 1)"), "1 seed only"),
        ("transfer", lambda table: table.assign(delta_logp=np.nan), "in every condition"),
        ("transfer", keep("role == 'trait'"), "in every condition"),
        ("erasure", keep("arm == 'install'"), "No arm has an endpoint"),
        ("erasure", keep("arm == 'fast' and seed == 1"), "was erased by fast"),
        ("erasure", keep("arm != 'fast' and (seed == 1 or arm != 'fresh')"), "survived slow"),
        ("erasure", keep("cell == 'keyed'"), "was erased by fast"),
        ("trait", keep("step == 0"), None),
        ("trait", keep("seed == 0 and role == 'trait'"), "in one seed"),
        ("trait", keep("role == 'trait' or arm != 'strong'"), "was reduced by middle"),
    ],
)
def test_unfinished_studies_and_holes(tmp_path, unrendered, kind, cut, claim):
    publish, simulate = KINDS[kind]
    report = publish(tmp_path, {name: cut(table) for name, table in simulate().items()}, CONTEXT)
    assert claim in report.findings[0] if claim else report.findings == []
    assert summary_in(tmp_path) == report.summary
    assert not re.search(r"\b(nan|None|inf)\b|<NA>", (tmp_path / "report.md").read_text())


def test_reports_need_no_torch():
    code = "import sys, titer.transfer.report, titer.erasure.report; exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
