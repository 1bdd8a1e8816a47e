"""What a mark costs, and each theft, under several keys. Run theft_labs first.

    thefts.py cifar|xray [--keys 5] [--only WORD ...] [--tuning] [--keras]

Each result is kept as it comes, so a run goes on where the last one stopped. The worst over all
keys is printed at the end. With --tuning, the thief's images stand in for the test set.
"""

import json
import pickle
from argparse import ArgumentParser
from collections import defaultdict
from functools import cache
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
from harness import KEYS, describe_machine, fresh_vault, report
from theft_labs import FOLDER, LABS, as_folder, other_cnn

from ownmark import Vault
from ownmark.classifiers.fitting import seeded
from ownmark.datasets.stated import Matched
from ownmark.media.models import live
from ownmark.platform.home import Home
from ownmark.platform.stressing.models import Inspector
from ownmark.platform.stressing.thefts import LABELLED, Thefts
from ownmark.verifiers.models.questioning import Questions, images_from
from ownmark.verifiers.models.targets import load_targets

parser = ArgumentParser()
parser.add_argument("lab", choices=LABS)
parser.add_argument("--keys", type=int, default=KEYS)
parser.add_argument("--only", nargs="*", default=[""])
parser.add_argument("--tuning", action="store_true")
parser.add_argument("--keras", action="store_true")
options = parser.parse_args()
lab = LABS[options.lab]
variants = ["tuning"] * options.tuning + ["keras"] * options.keras
title = "-".join([lab.name, *variants])
results = FOLDER / f"{title}.jsonl"

own, thiefs, test = lab.parts
test = thiefs[-1000:] if options.tuning else test
classes = tuple(map(str, range(own.labels.max() + 1)))
spec = lab.spec.model_copy(update={"layout": "nhwc"}) if options.keras else lab.spec
unlabelled = thiefs.values if lab.name == "cifar" else np.concatenate([own.values, thiefs.values])
owners_folder = as_folder(FOLDER / f"{title}-images", train=own, test=test)


def recorded():
    return list(map(json.loads, results.read_text().splitlines())) if results.exists() else []


def record(key, **row):
    with results.open("a") as file:
        print(json.dumps({"key": key, **row}), file=file)
    report(f"key {key}", **row)


def copies_of(key, count):
    """Made when first wanted, as only averaging needs more than one."""
    home = lab.home(key, *variants)
    vault = Home(home, None, None)
    wanted = [to for to in "abc"[:count] if not (home / f"{to}.pickle").exists()]
    if wanted:
        marker = fresh_vault(home.name) if "a" in wanted else Vault.open(home)
        stated = {"layout": spec.layout, "size": spec.height, "scale": "unit", "force": True}
        source, out = lab.in_keras() if options.keras else lab.network(), home / "{to}.onnx"
        made = marker.mark_each(
            source, wanted, name=lab.name, data=owners_folder, out=out, **stated
        )
        for to in wanted:
            started, copy = process_time(), next(made)
            times = (process_time() - started) / lab.training_seconds
            (home / f"{to}.pickle").write_bytes(pickle.dumps(copy.model))
            record(key, marked=to, times=times, **copy.quality)
        list(made)
    kept = list(lab.copies(key, *variants).values())[:count]
    return [live.adapted(each, "copy") for each in kept], load_targets(vault.key(), vault.ledger())


def students(thefts):
    """Each starts as the owner's did, or is another architecture."""

    def student(build, count, epochs, hard=False):
        with seeded(1):
            fresh = live.adapted(build(), "student")
        return lambda: thefts.distilled(fresh, unlabelled[-count:], epochs, hard).classifier()

    def other():
        return other_cnn(spec.channels, len(classes), spec.height)

    return {
        "distilled from 2,000 scores": student(lab.fresh, 2000, lab.epochs),
        "distilled from 2,000 scores, another architecture": student(other, 2000, 20),
        "distilled from 600 scores": student(lab.fresh, LABELLED, lab.epochs),
        "distilled from 2,000 labels": student(lab.fresh, 2000, lab.epochs, hard=True),
    }


def attack(key):
    averaging = any(word in "2 copies averaged" for word in options.only)
    (copy, *others), targets = copies_of(key, 3 if averaging else 1)
    data = Matched(spec, classes, thiefs, test)
    # Only a student is shown the owner's images, as that is the slowest test by far.
    plain, thorough = Questions(), Questions(images=images_from(owners_folder))

    @cache
    def inspector(count, student):
        guilty = [each.classifier() for each in [copy, *others][:count]]
        return Inspector(guilty, targets, data, thorough if student else plain)

    with TemporaryDirectory() as scratch:
        thefts = Thefts(copy, data, targets[0].header.norms, others, Path(scratch))
        every = {n: each for n, each in thefts.all().items() if "distilled" not in n}
        every |= {} if options.keras else students(thefts)
        done = {row.get("attack") for row in recorded() if row["key"] == key}
        for name in (n for n in every if n not in done and any(w in n for w in options.only)):
            inspect = inspector(int(name[0]) if "averaged" in name else 1, "distilled" in name)
            found = inspect(name, every[name]()).to_dict()
            record(
                key,
                **{k: v for k, v in found.items() if k not in ("schema", "copy", "run_id", "plot")},
            )


def summarise():
    marks, attacks = [row for row in recorded() if "marked" in row], defaultdict(list)
    for first in (True, False):
        if times := [row["times"] for row in marks if (row["marked"] == "a") == first]:
            report("the first copy" if first else "a later one", times_training=mean(times))
    report(
        f"{len(marks)} copies",
        accuracy=marks[0]["source_accuracy"],
        mean_drop=mean(row["drop"] for row in marks),
        most_drop=max(row["drop"] for row in marks),
        mean_calibration_change=mean(row["calibration_change"] for row in marks),
        most_calibration_change=max(row["calibration_change"] for row in marks),
    )
    for row in recorded():
        attacks[row.get("attack")].append(row)
    for name, rows in filter(lambda item: item[0], attacks.items()):
        report(
            name,
            traced=f"{sum(row['traced'] for row in rows)} of {len(rows)}",
            by_labels=sum(row["labels_log10_p"] <= -9 for row in rows),
            least_kept=min(row["kept"] for row in rows),
            log10_p=max(row["log10_p"] for row in rows),
            cost=mean(row["cost"] for row in rows),
            wrongly_named=sum(bool(row["recipients"]) and not row["traced"] for row in rows),
        )


describe_machine()
for number in range(options.keys):
    attack(number)
summarise()
