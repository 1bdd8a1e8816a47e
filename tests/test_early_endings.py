"""A job that is cut short keeps its results, and one whose reader has left still finishes."""

import csv
import os
import subprocess
from pathlib import Path

import pictures
import programs
import pytest

from ownmark.errors import OutputError, StoreError
from ownmark.platform.tables import PARTIAL, table


def column_of(path, heading):
    return [row[heading] for row in csv.DictReader(Path(path).read_text("utf-8-sig").splitlines())]


@pytest.mark.parametrize("ending", [KeyboardInterrupt, StoreError, MemoryError])
def test_any_early_ending_leaves_a_partial_csv_that_the_next_job_replaces(tmp_path, ending):
    place = tmp_path / "t.csv"
    with pytest.raises(ending, match=r"t.csv is partial"), table(["a", "b"], place, False) as made:
        made.add("made", {"a": "first"})
        raise ending
    assert column_of(place, "a") == ["first", PARTIAL]
    with table(["a", "b"], place, False) as made:
        made.add("made", {"a": "again"})
    assert column_of(place, "a") == ["again"]
    with pytest.raises(OutputError, match="already exists"), table(["a", "b"], place, False):
        pass


def test_a_job_with_no_result_leaves_no_csv(tmp_path):
    with pytest.raises(StoreError), table(["a"], tmp_path / "t.csv", False):
        raise StoreError
    assert not list(tmp_path.iterdir())


def test_a_csv_that_cannot_be_written_does_not_hide_why_the_job_ended(tmp_path):
    place = tmp_path / "t.csv"
    with pytest.raises(StoreError, match="not saved"), table(["a"], place, False) as made:
        made.add("made", {"a": "first"})
        place.write_text("somebody's")
        raise StoreError
    assert place.read_text() == "somebody's"


def test_a_batch_that_is_left_keeps_its_results_so_far(studio, tmp_path):
    copies = [copy.output for copy in studio.copies.values()]
    findings = studio.vault.verify_each(copies, csv=tmp_path / "f.csv", jobs=1)
    next(findings)
    findings.close()
    assert column_of(tmp_path / "f.csv", "suspect") == [copies[0], PARTIAL]


def test_with_a_closed_pipe_each_verb_finishes_and_gives_its_true_status(vault, tmp_path):
    pictures.archive(tmp_path / "in", 3)

    def status(*words):
        reader, writer = os.pipe()
        os.close(reader)
        with os.fdopen(writer, "wb") as closed:
            own = programs.environment(OWNMARK_HOME=vault.path)
            streams = {"stdout": closed, "stderr": closed}
            return subprocess.run(["ownmark", *words], cwd=tmp_path, env=own, **streams).returncode

    assert status("mark", "in", "--to", "acme", "--jobs", "1", "--csv", "m.csv") == 0
    assert column_of(tmp_path / "m.csv", "outcome") == ["made"] * 3
    assert status("verify", "marked", "--jobs", "1", "--csv", "f.csv", "--json") == 0
    assert column_of(tmp_path / "f.csv", "verdict") == ["match"] * 3
    assert (status("--help"), status("verify", "--no-such-option")) == (0, 2)
