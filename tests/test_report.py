import json
import re
import shutil
from pathlib import Path

import mlflow
import pictures
import programs
import pytest

HOSTILE = "<img src=x onerror=\"document.title='ran'\">.onnx"


def test_a_verification_is_a_run_with_its_verdict_scores_and_report(lab):
    finding = lab.vault.verify(lab.b.output)
    run = mlflow.MlflowClient(lab.vault.tracking_uri).get_run(finding.run_id)
    assert run.info.status == "FINISHED"
    assert run.data.tags["ownmark.verdict"] == "match"
    assert run.data.tags["ownmark.recipient"] == "clinic-b"
    assert run.data.metrics == {"log10_p": finding.log10_p, **finding.scores}
    logged = json.loads(Path(finding.report).with_name("finding.json").read_text())
    assert logged == json.loads(json.dumps(finding.to_dict()))
    page = Path(finding.report).read_text()
    assert "Derives from the copy of digits issued to clinic-b." in page
    assert finding.sha256 in page and "<polyline" in page and "leaked" not in page


def test_a_report_of_no_match_names_nobody(lab):
    page = Path(lab.vault.verify(lab.source).report).read_text()
    assert "No evidence" in page and "clinic" not in page


def test_a_suspects_name_stays_text(lab, tmp_path):
    page = Path(lab.vault.verify(shutil.copy(lab.b.output, tmp_path / HOSTILE)).report).read_text()
    assert "<img" not in page and "&lt;img" in page


@pytest.mark.parametrize("kind", ["model", "ring", "rdwt"])
def test_in_a_browser_the_report_is_one_page_and_runs_nothing(lab, spare, tmp_path, kind):
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    copy = lab.b
    if kind != "model":
        source = pictures.save(tmp_path / "source.png", pictures.photo(3))
        message = "<script>ran()" if kind == "rdwt" else None
        (copy,) = spare.mark(source, "<i>", scheme=kind, message=message, out=tmp_path / "copy.png")
    report = Path(spare.verify(shutil.copy(copy.output, tmp_path / HOSTILE)).report).as_uri()
    page = programs.browser(tmp_path / "profile", "--dump-dom", report).stdout
    assert "<title>Ownmark finding" in page and "<script>" not in page and "<i>" not in page
    programs.browser(tmp_path / "profile", f"--print-to-pdf={tmp_path / 'report.pdf'}", report)
    assert len(re.findall(rb"/Type\s*/Page\b", (tmp_path / "report.pdf").read_bytes())) == 1
