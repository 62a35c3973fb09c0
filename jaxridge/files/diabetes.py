"""scikit-learn's bundled diabetes data, in raw units, for the demo."""

from importlib.metadata import distribution

import numpy as np
import pandas as pd

NAMES = ["age", "sex", "bmi", "bp", "s1", "s2", "s3", "s4", "s5", "s6"]


def diabetes() -> pd.DataFrame:
    """The target is y. The files are read in place: importing scikit-learn takes a second."""
    folder = distribution("scikit-learn").locate_file("sklearn/datasets/data")
    X = np.loadtxt(f"{folder}/diabetes_data_raw.csv.gz")
    y = np.loadtxt(f"{folder}/diabetes_target.csv.gz")
    return pd.DataFrame(X, columns=NAMES).assign(y=y)
