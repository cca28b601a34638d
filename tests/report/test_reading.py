import csv

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from report.simulated import arm, erasure_tables, transfer_tables

from titer.erasure.report import read_cells
from titer.errors import InputError
from titer.report.tables import restore, write_csv
from titer.transfer.report import analyze, read_rates

RATES = """\
condition,unique,seed,step,trait_rate,control_rate,trait_rate_prefixed,control_rate_prefixed,delta_logp
A,10000,1,38,0.25,0.125,0.5,0.5,-1.5
A,10000,1,76,0.75,0.125,,,2e-1
"""


def saved(tmp_path, text):
    path = tmp_path / "table.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.mark.parametrize(
    "text",
    [
        RATES,
        "\ufeff" + RATES.replace("\n", "\r\n"),
        "\n" + RATES.replace("\n", "\n\n,,,\n"),
        "Results of May\n\n" + RATES,
        RATES.replace("\n", ',"a, note"\n'),
        RATES.upper(),
        RATES.replace("trait_rate,", "Trait rate,"),
        RATES.replace(",", ";").replace(".", ","),
        RATES.replace(",", "\t"),
        RATES.replace(",", ", "),
        RATES.replace("10000", '"10,000"').replace("-1.5", "−1.5").replace(",38,", ",38.0,"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read_rates(saved(tmp_path, text)).fillna(9).values.tolist() == [
        ["A", 10000, 1, 38, 0.25, 0.125, 0.5, 0.5, -1.5],
        ["A", 10000, 1, 76, 0.75, 0.125, 9, 9, 0.2],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RATES.replace("0.75", "75"), "line 3: trait_rate is '75': .* not percent"),
        (RATES.replace("0.25", "0.5%"), "line 2: trait_rate .* not percent"),
        (RATES.replace("0.75", "-0.1"), "line 3: trait_rate .* negative"),
        (RATES.replace("0.75", ""), "line 3: trait_rate has no value"),
        (RATES.replace("2e-1", "inf"), "line 3: delta_logp is 'inf', not a number"),
        (RATES.replace(",76,", ",7.5,"), "line 3: step .* not a whole number"),
        (RATES.replace("10000", "10.000"), "line 2: unique .* ambiguous"),
        (RATES.replace("\nA,10000,1,76", "\n\nA,10000,1,38"), "line 4: a duplicate of line 2"),
        (RATES.replace("10000,1,76", "20000,1,76"), "line 3: unique differs"),
        (RATES.replace("seed,", "sead,"), "line 1: missing columns: seed$"),
        (RATES.replace("logp\n", "logp,Seed\n"), "line 1: the column seed is given twice"),
        (RATES.replace("0.75", "0,75"), "line 3: 10 cells, but the header has 9"),
        (RATES.replace(",2e-1", ""), "line 3: 8 cells"),
        (RATES + "Total,20000,2,114,1,0.25,0.5,0.5,-1.3", "line 4: .* row of totals"),
        (RATES.replace("A,10000,1,76", "a,10000,1,76"), "line 3: condition is spelled in another"),
        (RATES.split("\n")[0], "no rows"),
        ("", "missing columns"),
        (RATES.replace("A,", "é,").encode("latin-1"), "line 2: not UTF-8"),
    ],
)
def test_a_bad_table_names_file_line_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        read_rates(saved(tmp_path, text))


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("fired", 201, "fired is larger than n"),
        ("n", 0, "n is 0"),
        ("cell", "trigger", "cell is none of"),
        ("cell", "novel", "this arm and seed have no row for the cell keyed"),
        ("dose", 2e-3, "dose differs"),
        ("ce_drop_low", None, "ce_drop_low has no value"),
    ],
)
def test_bad_cells(tmp_path, column, value, message):
    cells = arm("a", 1e-5, 1e-3, [5, 5]).reset_index(drop=True)
    cells.loc[1, column] = value
    write_csv(cells, tmp_path / "cells.csv")
    with pytest.raises(InputError, match=f"line 3: {message}"):
        read_cells(tmp_path / "cells.csv")


def test_our_own_tables_read_back(tmp_path):
    rates = transfer_tables(conditions={"=A": 100, "NA": 200})["rates"]
    for table, read in (rates, read_rates), (erasure_tables()["cells"], read_cells):
        write_csv(table, tmp_path / "own.csv")
        pd.testing.assert_frame_equal(
            read(tmp_path / "own.csv").reset_index(drop=True),
            table.reset_index(drop=True),
            check_like=True,
            check_dtype=False,
        )


def test_a_report_never_replaces_its_own_input(tmp_path):
    (tmp_path / "tables").mkdir()
    with pytest.raises(InputError, match="use another folder"):
        analyze(saved(tmp_path / "tables", RATES), tmp_path)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text("=+-@'\"\t\r\n, a1"))
def test_no_text_cell_is_a_formula(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    write_csv(pd.DataFrame({"text": [text], "number": [-1]}), path)
    with path.open(newline="") as file:
        _, (cell, number) = csv.reader(file)
    assert not cell.lstrip().startswith(tuple("=+-@"))
    assert (restore(cell), number) == (text.replace("\r\n", "\n").replace("\r", "\n"), "-1")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, len(RATES)), st.integers(0, 8), st.text(',;"\n\r\0.-e9 %', max_size=4))
def test_a_damaged_table_is_read_or_refused(tmp_path_factory, start, length, junk):
    path = saved(tmp_path_factory.getbasetemp(), RATES[:start] + junk + RATES[start + length :])
    try:
        assert read_rates(path).trait_rate.between(0, 1).all()
    except InputError as error:
        assert str(path) in str(error)
