"""From files to a fit, as whole programs: `jaxridge fit` against pandas with scikit-learn."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

PEER = """
import glob, sys
import pandas as pd
from sklearn.linear_model import Ridge
read = pd.read_parquet if sys.argv[1].endswith("parquet") else pd.read_csv
table = pd.concat(map(read, sorted(glob.glob(sys.argv[1]))))
Ridge(0.1 * len(table)).fit(table.drop(columns="x0"), table["x0"])
"""
CASES = [  # suffix, files, and the rows and columns of each
    ("csv", 1, 300_000, 11),
    ("parquet", 1, 300_000, 11),
    ("csv", 1, 100, 20_000),
    ("csv", 365, 40, 11),
]


def seconds(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeat", type=int, default=3, help="runs of each; the best counts")
    repeat, rng = parser.parse_args().repeat, np.random.default_rng(0)
    print("| files | jaxridge, s | pandas and scikit-learn, s | ratio |\n|---|---|---|---|")
    for suffix, count, rows, columns in CASES:
        with tempfile.TemporaryDirectory() as folder:
            for i in range(count):
                frame = pd.DataFrame(rng.normal(size=(rows, columns)).round(6)).add_prefix("x")
                getattr(frame, f"to_{suffix}")(Path(folder, f"{i}.{suffix}"), index=False)
            files = str(Path(folder, f"*.{suffix}"))
            fit = ["-m", "jaxridge", "fit", files, "--target", "x0", "--lam", "0.1", "--json"]
            runs = [(seconds(*fit), seconds("-c", PEER, files)) for _ in range(repeat)]
        ours, peer = np.min(runs, axis=0)
        case = f"{count} {suffix}, {rows:,} × {columns:,}"
        print(f"| {case} | {ours:.1f} | {peer:.1f} | {peer / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
