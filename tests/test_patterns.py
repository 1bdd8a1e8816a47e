import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from ownmark.keys import Key
from ownmark.media.classifier import Classifier
from ownmark.media.inputs import InputSpec
from ownmark.registry.records import Draw
from ownmark.schemes.trigger.layers import Layers
from ownmark.schemes.trigger.patterns import PatternSet
from ownmark.verifiers.models.examining import examine
from ownmark.verifiers.models.questioning import Questions
from ownmark.verifiers.models.targets import Target

KEY = Key(bytes(range(32)))


def drawn(classes=2, height=16, width=16, channels=1):
    spec = InputSpec(layout="nchw", height=height, width=width, channels=channels)
    samples = np.random.default_rng(0).integers(256, size=(20, *spec.size))
    return PatternSet.draw(KEY, spec, tuple(map(str, range(classes))), samples)[0]


@given(st.integers(2, 1000), st.integers(4, 20), st.integers(4, 20), st.sampled_from([1, 3]))
def test_patterns_are_symmetric_and_their_labels_worth_256_bits(classes, height, width, channels):
    patterns = drawn(classes, height, width, channels)
    assert (patterns.inputs == patterns.inputs[:, :, ::-1]).all()
    assert len(patterns.inputs) * np.log2(classes) >= 256
    stored = PatternSet.from_bytes(patterns.content)
    assert stored.header == patterns.header and (stored.inputs == patterns.inputs).all()
    assert (stored.labels(KEY) == patterns.labels(KEY)).all()


def test_changing_one_pixel_draws_new_labels():
    patterns = drawn()
    edited = PatternSet.from_bytes(patterns.content[:-1] + bytes([patterns.content[-1] ^ 1]))
    assert 0.35 < (edited.labels(KEY) == patterns.labels(KEY)).mean() < 0.65


def test_130_triggers_give_one_finding_at_any_batch_size():
    full = drawn()
    patterns = PatternSet(full.header, full.inputs[:130])
    subject = {"name": "m", "generation": 1, "source": "s", "scheme": "trigger", "format": 1}
    draw = Draw(**subject, recipient="acme", patterns=patterns.digest).identified(KEY)
    target = Target(Layers(patterns), [draw], [draw.key(KEY)], [])
    labels = patterns.labels(draw.key(KEY))
    known = patterns.header.spec.encode(patterns.inputs).reshape(130, -1)

    def nearest(batch):
        return labels[cdist(batch.reshape(len(batch), -1), known).argmin(1)]

    first, *others = (
        examine(Classifier("suspect", nearest), [target], Questions(batch_size=size)).finding
        for size in (1, 50, 1000)
    )
    assert first.scores["queries"] == 130 and first.scores["hits"] > 120
    assert others == [first, first]
    assert first.verdict == "inconclusive" and "never issued" in first.reason
    unasked = examine(Classifier("suspect", nearest), [target], Questions(reserve=True)).finding
    assert unasked.verdict == "inconclusive" and "no reserve" in unasked.reason
