"""Progress as a log and `titer status` show it."""

from titer.runs.progress import Progress, read_progress


def test_the_rounds_of_a_stage_share_two_lines(tmp_path, capsys):
    progress = Progress(tmp_path, "CPU")
    for step in (5, 10, 15):
        progress.begin(f"Installing, to step {step}", 4)
        progress.advance(1)
    progress.write("running")
    shown = read_progress(tmp_path)
    assert (shown["stage"], shown["share"]) == ("Installing, to step 15", 0.25)

    progress.begin("Erasing", 1)
    lines = [line.partition(" in ")[0] for line in capsys.readouterr().err.splitlines()]
    assert lines == ["Installing ...", "Installing: done", "Erasing ..."]
