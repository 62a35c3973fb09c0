"""jaxridge against its peers, on the same float64 data, from NumPy arrays to NumPy results.

Each contender runs in a fresh process, so that its first call pays for its own compilation and its
memory is its own. Imports are not timed. The answers must agree, or the benchmark fails.
"""

import argparse
import importlib.util
import multiprocessing
import shutil
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import psutil
from workloads import WORKLOADS, floor

PATIENCE = 4.0  # seconds of warm calls, from 2 to 500 of them


def timed(call):
    started = time.perf_counter()
    answer = call()
    return time.perf_counter() - started, answer


def watched(call):
    """`timed`, and the most resident memory that the call adds to the process it runs in."""
    process, done = psutil.Process(getattr(call, "pid", None)), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    seconds, answer = timed(call)
    done.set()
    return seconds, answer, max(sizes) - sizes[0]


def measure(prepare, make, on_device):
    """The first time, the median warm time, the extra memory and the answer."""
    warnings.simplefilter("ignore")  # a fixed number of steps is a ConvergenceWarning
    X, y = make()
    if on_device:
        import jax

        with jax.enable_x64(True):
            X, y = jax.block_until_ready(jax.device_put((X, y)))
    call = prepare(X, y)
    first, answer, extra = watched(call)
    warm = []
    while len(warm) < 2 or (sum(warm) < PATIENCE and len(warm) < 500):
        warm.append(timed(call)[0])
    return first, np.median(warm), extra, answer


def alone(prepare, make, on_device=False):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, prepare, make, on_device).result()


def installed(package):
    if package != "glmnet":
        return importlib.util.find_spec(package) is not None
    probe = ["Rscript", "-e", "library(glmnet)"]
    return shutil.which("Rscript") and not subprocess.run(probe, capture_output=True).returncode


def report(workload, scale, on_device):
    """Print a workload's rows, and return whether all its answers agree."""
    rows, columns, targets = workload.shape
    shape, agree = (int(rows * scale), columns, targets), True
    title = f"{workload.title}, {shape[0]:,}×{columns:,}"
    make = partial(workload.data, *shape)
    first, ours, extra, answer = alone(workload.ours, make, on_device)
    print(f"| {title} | jaxridge | {first:.2f} | {ours:.3g} | | {extra / 1e6:.0f} | |")
    for peer in workload.peers:
        if not installed(peer.package):
            print(f"| | {peer.name} | absent | | | | |")
            continue
        first, warm, extra, theirs = alone(peer.prepare, make)
        apart = np.linalg.norm(answer - theirs) / np.linalg.norm(answer)
        agree &= bool(apart <= peer.tolerance)
        print(
            f"| | {peer.name} | {first:.2f} | {warm:.3g} | {warm / ours:.3g} | {extra / 1e6:.0f} "
            f"| {apart:.0e}{'' if apart <= peer.tolerance else ' DISAGREES'} |"
        )
    if shape[0] * columns < 10**7:  # a smaller product is no measure of a fit
        return agree
    least = alone(floor, make)[1]
    print(f"| | bare XᵀX | | {least:.3g} | {least / ours:.2f} | | |", flush=True)
    return agree


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of rows")
    parser.add_argument("--on-device", action="store_true", help="give jaxridge JAX arrays")
    options = parser.parse_args()
    print("| work | contender | first, s | warm, s | warm ÷ ours | extra MB | answers differ by |")
    print("|---|---|--:|--:|--:|--:|--:|")
    agree = [report(WORKLOADS[name], options.scale, options.on_device) for name in options.only]
    sys.exit(not all(agree))
