"""Time invisible-watermark's dwtDctSvd on one image. ring_speed runs this in the peer's Python."""

import json
import sys
import time
from statistics import median

import cv2
from imwatermark import WatermarkDecoder, WatermarkEncoder

source, output, rounds = sys.argv[1], sys.argv[2], int(sys.argv[3])
encoder, decoder = WatermarkEncoder(), WatermarkDecoder("bytes", 64)
encoder.set_watermark("bytes", b"8 bytes!")
pixels = cv2.imread(source)
marked = encoder.encode(pixels, "dwtDctSvd")
jobs = {
    "embed": lambda: encoder.encode(pixels, "dwtDctSvd"),
    "read": lambda: decoder.decode(marked, "dwtDctSvd"),
    "mark file": lambda: cv2.imwrite(output, encoder.encode(cv2.imread(source), "dwtDctSvd")),
    "verify file": lambda: decoder.decode(cv2.imread(output), "dwtDctSvd"),
}


def seconds(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


print(json.dumps({name: median(seconds(job) for _ in range(rounds)) for name, job in jobs.items()}))
