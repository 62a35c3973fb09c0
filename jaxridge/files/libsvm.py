"""The LIBSVM format: on each line the target, then index:value for each input that is not 0."""

from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
from scipy import sparse

from jaxridge.files.source import Chunk, InputFile
from jaxridge.support.status import DataWarning, warn
from jaxridge.support.words import listing

# How such a file starts, after any comments and rows that are all 0.
START = rb"(#.*\n|[-+.\deE]*\s*\n)*+[-+.,\deE]+([ \t]+(qid|\d+):[-+.\w]*)++\s*?(#|\n|\s\d*$|$)"
MAX_INDEX = 10**7  # each is a feature with a name and a coefficient, whether used or not


def read(stream: BinaryIO, label: str) -> InputFile:
    from sklearn.datasets import load_svmlight_file  # slow to import

    try:
        X, y = load_svmlight_file(stream, zero_based=True)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"Cannot read {label} as LIBSVM: {str(error)[:200]}") from None
    if X.nnz == 0 or X.shape[1] > MAX_INDEX:
        raise ValueError(f"{label} must hold index:value pairs, at indices below {MAX_INDEX:,}.")
    chunk = Chunk([y], np.zeros(len(y), bool))
    return InputFile(label, ["y"], lambda wanted, _: iter([chunk]), sparse=sparse.csr_array(X))


def inputs(
    sources: list[InputFile], names: Sequence[str] = (), unseen: str | None = None
) -> sparse.csr_array:
    """With a model's `names`, its columns. Otherwise those of the files, named by their indices."""
    parts = [source.sparse for source in sources if source.sparse is not None]
    if len(parts) < len(sources):
        raise ValueError("LIBSVM files cannot be read together with files of another format.")
    own = range(min(1, *(X.indices.min() for X in parts)), max(X.shape[1] for X in parts))
    by_index = bool(names) and all(map(str.isdecimal, names))
    if names and not by_index and len(names) != len(own):
        raise ValueError(
            f"The model's {len(names):,} inputs are not named by index, so the file's must match "
            f"them one to one, but they run from {own[0]} to {own[-1]:,}."
        )
    indices = np.array([int(name) for name in names] if by_index else own)
    width = max(own.stop, indices.max() + 1)
    wide = [sparse.csr_array((X.data, X.indices, X.indptr), (X.shape[0], width)) for X in parts]
    stacked = sparse.vstack(wide, "csr")
    X = stacked[:, indices]
    if ignored := stacked.nnz - X.nnz:
        shift = own.start - indices.min()
        if unseen != "ignore" and np.isin(stacked.indices - shift, indices).all():
            raise ValueError(
                f"The file's indices seem to count from {own.start}, and the model's count from "
                f"{indices.min()}, so each value would meet the wrong coefficient. Renumber them, "
                "or if they are right, pass --unseen ignore."
            )
        unknown = [str(index) for index in np.setdiff1d(stacked.indices, indices)]
        warn(
            f"{ignored:,} of the {stacked.nnz:,} entries have an index that the fit did not meet "
            f"({listing(unknown, 6)}), so they have no effect.",
            DataWarning,
        )
    X.columns = tuple(names or map(str, own))  # where a fit looks for a table's names
    return X
