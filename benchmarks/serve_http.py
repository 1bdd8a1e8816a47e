"""Verifying and marking over HTTP against the Python call, and 20 clients for a minute."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from statistics import median, quantiles

import httpx
import psutil
from harness import DATA, clock, describe_machine, report
from serve_harness import programs, stocked

describe_machine()
vault, files = stocked("http")
large = max((DATA / "photos").rglob("*.jpg"), key=lambda path: path.stat().st_size)
vault.mark(large, "acme", out=files / "large.jpg")
names = (f"r{number}" for number in count())


def race(title, python, http):
    times = {python: [], http: []}
    for _ in range(12):
        for call, seconds in times.items():
            with clock() as elapsed:
                call()
            seconds.append(elapsed())
    here, there = (median(each[3:]) for each in times.values())
    report(title, python=here, http=there, times=there / here)


with programs.serving(vault.path) as served:
    for path in (files / n for n in ("photo.png", "large.jpg", "paragraph.png", "clinic.onnx")):
        race(
            f"verify {path.name}",
            lambda p=path: vault.verify(p),
            lambda p=path: served.job("verify", p),
        )
    for path in (large, DATA / "documents/pdf/word2016-english.pdf"):
        race(
            f"mark {path.name}",
            lambda p=path: vault.mark(p, next(names), out=files / "{to}" / "{file}"),
            lambda p=path: served.job("mark", p, to=next(names)),
        )

    root, end = psutil.Process(served.process.pid), time.monotonic() + 60
    statuses, states = Counter(), Counter()

    def client(number):
        with httpx.Client(
            base_url=served.api.base_url, headers=served.api.headers, timeout=150
        ) as api:
            content = (files / ("photo.png", "paragraph.png")[number % 2]).read_bytes()
            while time.monotonic() < end:
                answer = api.post("verify?wait=120", files={"file": ("leak.png", content)})
                states[answer.json()["results"][0]["verdict"] if answer.is_success else "none"] += 1
                listing = api.get(("copies", "findings", "versions")[number % 3])
                statuses.update([answer.status_code, listing.status_code])

    with ThreadPoolExecutor(20) as pool:
        clients, page, memory = [pool.submit(client, n) for n in range(20)], [], []
        while time.monotonic() < end:
            with clock() as elapsed:
                served.api.get(f"{served.url}/ownmark/").raise_for_status()
                served.api.get("status").raise_for_status()
            page.append(1e3 * elapsed())
            memory.append(sum(p.memory_info().rss for p in (root, *root.children())) >> 20)
            time.sleep(0.25)
        for each in clients:
            each.result()
    report("20 clients", statuses=dict(statuses), verdicts=dict(states))
    report("the page meanwhile", median_ms=median(page), p99_ms=quantiles(page, n=100)[-1])
    quarter = len(memory) // 4
    report("memory", megabytes=[median(memory[n * quarter :][:quarter]) for n in range(4)])
