"""python -m ownmark.schemes.font.training [cutter] [twins]"""

import sys
from functools import partial
from pathlib import Path

from ownmark.classifiers.fitting import seeded
from ownmark.schemes.font.training import cutter, networks, twins

folder, log = Path(__file__).parent.parent, partial(print, flush=True)
parts = sys.argv[1:] or ["cutter", "twins"]
if "cutter" in parts:
    with seeded(0):
        network = cutter.train(cutter.STEPS, log)
    (folder / "cutter.onnx").write_bytes(networks.exported(network, any_size=True))
if "twins" in parts:
    with seeded(0):
        encoder, decoder = twins.train_together(twins.JOINT_STEPS, log)
        (folder / "encoder.onnx").write_bytes(networks.exported(encoder, channels=2))
        twins.train_decoder(decoder, twins.DECODER_STEPS, log)
    (folder / "decoder.onnx").write_bytes(networks.exported(decoder))
