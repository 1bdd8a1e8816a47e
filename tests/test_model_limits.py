"""A stranger's model takes no more than its limits of time and memory, in the sandbox or not."""

import pickle
import shutil
import zipfile

import bombs
import programs
import pytest

from ownmark import audit
from ownmark.errors import ModelError, QueryError
from ownmark.media.models import limits


@pytest.fixture(params=[False, True], ids=["child", "sandbox"])
def sandbox(request):
    if request.param:
        programs.need("bwrap")
    return request.param


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(limits, "MEMORY", 512 << 20)


def test_an_endless_loop_is_cut_off(lab, tmp_path, sandbox, monkeypatch):
    assert lab.vault.verify(lab.a.output, sandbox=sandbox).matches[0].recipient == "clinic-a"
    monkeypatch.setattr(limits, "SECONDS", 3)
    with pytest.raises(QueryError, match=r"loop\.onnx is past the limit of 3 seconds"):
        lab.vault.verify(bombs.endless_onnx(tmp_path / "loop.onnx"), sandbox=sandbox)


def test_a_graph_that_fills_the_memory_is_cut_off(lab, tmp_path, sandbox, little_memory):
    with pytest.raises(QueryError, match=r"greedy\.onnx is past the limit of 0\.5 GiB of memory"):
        lab.vault.verify(bombs.greedy_onnx(tmp_path / "greedy.onnx"), sandbox=sandbox)


@pytest.mark.parametrize(
    "shape",
    [("n", 3, 4000, 4000), ("n", 3, "h", 100_000), (10**9, 1, 8, 8), (10**6, 1, "h", "w")],
    ids=str,
)
def test_an_outsize_input_is_refused_before_it_is_built(lab, tmp_path, sandbox, shape):
    with pytest.raises(ModelError, match=r"wide\.onnx takes input of shape .* past the limit"):
        lab.vault.verify(bombs.save_onnx(tmp_path / "wide.onnx", shape), sandbox=sandbox)


def test_an_outsize_answer_is_refused(lab, tmp_path, sandbox):
    with pytest.raises(ModelError, match="more than 100,000 values"):
        lab.vault.verify(bombs.save_onnx(tmp_path / "m.onnx", outputs=200_000), sandbox=sandbox)


def test_an_audit_has_the_same_limits(lab, tmp_path, little_memory):
    lab.vault.verify(lab.a.output).save(tmp_path / "case.zip")
    with pytest.raises(QueryError, match="GiB of memory"):
        audit(tmp_path / "case.zip", suspect=bombs.greedy_onnx(tmp_path / "greedy.onnx"))


class Runs:
    def __init__(self, code):
        self.code = code

    def __reduce__(self):
        return exec, (self.code, {})


@pytest.mark.parametrize(
    "code",
    [
        "held = b'x' * (600 << 20)",
        "import os; os.fork(); os.fork(); held = b'x' * (150 << 20)",
        "file = open('/tmp/cache', 'wb')\nfor _ in range(600): file.write(bytes(1 << 20))",
    ],
    ids=["itself", "its children", "its files"],
)
def test_the_sandbox_counts_all_that_a_model_holds(lab, tmp_path, little_memory, code):
    programs.need("bwrap")
    (tmp_path / "m.pkl").write_bytes(pickle.dumps(Runs(f"{code}\nimport time; time.sleep(600)")))
    with pytest.raises(QueryError, match=r"m\.pkl is past the limit of 0\.5 GiB of memory"):
        lab.vault.verify(tmp_path / "m.pkl", sandbox=True)


def test_a_manifest_is_read_under_limits(lab, tmp_path, monkeypatch):
    lines = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 9)}]" for n in range(1, 12)]
    lines += ["metadata: {classes: *k11}", "flavors: {onnx: {data: model.onnx}}"]
    (tmp_path / "MLmodel").write_text("\n".join(["k0: &k0 [a]", *lines]))
    shutil.copy(lab.a.output, tmp_path / "model.onnx")
    assert lab.vault.verify(tmp_path).matches[0].recipient == "clinic-a"
    monkeypatch.setattr(limits, "SECONDS", 0.5)
    (tmp_path / "MLmodel").write_text("- [a]\n" * 2_000_000)
    with pytest.raises(QueryError, match="seconds for one step"):
        lab.vault.verify(tmp_path)


def test_an_archive_that_unpacks_out_of_proportion_is_refused(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MEMORY", 8 << 20)
    with zipfile.ZipFile(tmp_path / "weights.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("weights/data/0", bytes(16 << 20))
    with pytest.raises(ModelError, match=r"weights\.pt is past the limit of 8 MiB when unpacked"):
        lab.vault.verify(tmp_path / "weights.pt", factory="nets:cnn")
