import json
import os
import re
import shutil
from pathlib import Path

import mlflow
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


def test_in_a_browser_the_report_is_one_page_and_runs_nothing(lab, tmp_path):
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    report = Path(lab.vault.verify(shutil.copy(lab.b.output, tmp_path / HOSTILE)).report).as_uri()
    browser = ["chromium", "--headless", "--disable-gpu", "--no-first-run", "--disable-sync"]
    browser += ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    browser += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    browser += ["--no-sandbox"] * (os.getuid() == 0)
    assert "<title>Ownmark finding" in programs.run(*browser, "--dump-dom", report).stdout
    programs.run(*browser, f"--print-to-pdf={tmp_path / 'report.pdf'}", report)
    assert len(re.findall(rb"/Type\s*/Page\b", (tmp_path / "report.pdf").read_bytes())) == 1
