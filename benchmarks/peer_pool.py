"""dwtDctSvd on a folder, in a process pool: peer_pool.py FOLDER [OUTPUT]. Without one, it reads."""

import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
from imwatermark import WatermarkDecoder, WatermarkEncoder

cv2.setNumThreads(1)
encoder, decoder = WatermarkEncoder(), WatermarkDecoder("bytes", 64)
encoder.set_watermark("bytes", b"8 bytes!")


def job(path):
    if len(sys.argv) == 2:
        return decoder.decode(cv2.imread(path), "dwtDctSvd")
    return cv2.imwrite(Path(sys.argv[2], path.name), encoder.encode(cv2.imread(path), "dwtDctSvd"))


for folder in sys.argv[2:]:
    Path(folder).mkdir(parents=True)
with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
    list(pool.map(job, sorted(Path(sys.argv[1]).iterdir()), chunksize=8))
