"""A table like a customer's: measures, counts, categories, and a label that follows from them."""

from functools import cache

import numpy as np
import pandas
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

TARGET = "churn"


@cache
def _customers():
    values, labels = make_classification(
        1500, 30, n_informative=5, n_redundant=25, class_sep=2, flip_y=0, random_state=1
    )
    random = np.random.default_rng(0)
    frame = pandas.DataFrame(values.round(4), columns=[f"use {n}" for n in range(30)])
    frame["calls"] = random.poisson(20, len(frame))
    frame["plan"] = random.choice(["basic", "plus", "für zwei"], len(frame))
    return frame.assign(**{TARGET: np.array(["no", "yes"])[labels]})


def customers(part="train"):
    return (_customers()[:1000] if part == "train" else _customers()[1000:]).copy()


def split(frame, numeric=False):
    return frame.drop(columns=[TARGET, *["plan"] * numeric]), frame[TARGET]


def pipeline(last):
    columns = make_column_transformer((OneHotEncoder(), ["plan"]), remainder=StandardScaler())
    return make_pipeline(columns, last).fit(*split(customers()))
