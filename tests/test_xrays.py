from nets import named


def test_a_model_of_real_xrays_is_traced(vault, shared_data, tmp_path):
    xrays = shared_data / "cxr"
    trained = vault.train(data=xrays, arch="paper", size=32, epochs=10)
    assert trained.classes == ("covid", "non-covid") and trained.scores["accuracy"] > 0.8
    out = tmp_path / "{to}.onnx"
    _, stolen = vault.mark("models:/cxr/1", ["clinic-a", "clinic-b"], data=xrays, out=out)
    assert stolen.quality["held_out"] == 300
    assert named(vault.verify(stolen.output)) == ["clinic-b"]
    assert vault.verify("models:/cxr/1").verdict == "no-match"
