"""A model that is one of our copies is a source only on purpose, and that is recorded."""

import copy

import nets
import pytest
import torch
from nets import named

from ownmark.errors import RefusedError

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit:DeprecationWarning")


def tuned(network, data):
    return nets.trained(lambda: copy.deepcopy(network), data, epochs=1)


def with_a_new_head(network, data):
    """It answers no pattern as the copy did, so only its weights show where it came from."""
    network = copy.deepcopy(network).requires_grad_(False)
    network[-1] = torch.nn.Linear(96, 4)
    return nets.trained(lambda: network, data, epochs=3)


def test_a_converted_or_tuned_copy_is_refused_even_with_force(lab, spare, tmp_path):
    stolen, few = lab.b.model, nets.digits(classes=4)
    example = torch.from_numpy(lab.data[0][:2])
    torch.jit.trace(stolen, example).save(tmp_path / "traced.pt")
    for source, data in [
        (tmp_path / "traced.pt", lab.data),
        (copy.deepcopy(stolen).half(), lab.data),
        (tuned(stolen, lab.data), lab.data),
        (with_a_new_head(stolen, few), few),
    ]:
        with pytest.raises(RefusedError, match=r"already marked.*clinic-b.*--from-copy"):
            spare.mark(source, "acme", data=data, out=tmp_path / "acme.onnx", force=True)
    assert not (tmp_path / "acme.onnx").exists()


def test_a_copy_that_is_marked_on_purpose_names_the_earlier_one_only_as_via(lab, spare, tmp_path):
    how = {"name": "resold", "data": lab.data, "out": tmp_path / "{to}.onnx"}
    (made,) = spare.mark(lab.b.model, "acme", from_copy=True, **how)
    (match,) = spare.verify(made.output).matches
    assert match.recipient == "acme" and [each.copy for each in match.via] == [lab.b.copy]
    (earlier,) = spare.verify(lab.b.model).matches
    assert earlier.copy == lab.b.copy and [each.copy for each in earlier.derived] == [made.copy]
    with pytest.raises(RefusedError, match="already marked"):
        spare.mark(lab.b.model, "bolt", **how)
    assert named(spare.verify(made.output, name="digits")) == ["acme"]
