"""Lists of numbers, as they are typed on a command line."""

import re
from collections.abc import Callable

import typer

MAX_COUNT = 100_000  # of the values in a range


def numbers(text: str) -> list[float]:
    """ "0.1,1,10", or LOW:HIGH:COUNT for values evenly spaced on a log scale."""
    try:
        if ":" not in text:
            return [float(part) for part in text.split(",")]
        low, high, count = text.split(":")
        if not (float(low) > 0 and float(high) > 0 and 1 < int(count) <= MAX_COUNT):
            raise ValueError
    except ValueError:
        raise typer.BadParameter(
            f"{text!r} is neither a list, such as 0.1,1,10, nor LOW:HIGH:COUNT, such as "
            f"1e-3:10:9, with positive ends and a count from 2 to {MAX_COUNT}."
        ) from None
    import numpy as np

    return np.geomspace(float(low), float(high), int(count)).tolist()


def integers(text: str) -> list[int]:
    """ "3", "1,2,5" or "1-5"."""
    try:
        low, dash, high = text.partition("-")
        found = range(int(low), int(high) + 1) if dash else [int(part) for part in text.split(",")]
        if not 0 < len(found) <= MAX_COUNT:
            raise ValueError
    except (ValueError, OverflowError):
        raise typer.BadParameter(f"{text!r} is not like 3, 1,2,5 or 1-5.") from None
    return list(found)


def factors(text: str) -> list[float] | dict[str, float]:
    """A list of numbers, or NAME=NUMBER,… A name may itself hold = and commas."""
    if "=" not in text:
        return numbers(text)
    pair = r"(.+?)=\s*(-?[\d.]+(?:[eE][-+]?\d+)?)\s*(?:,|$)"
    try:
        if re.sub(pair, "", text):
            raise ValueError
        return {name.strip(): float(value) for name, value in re.findall(pair, text)}
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not like age=0,region=2.") from None


def matrix(text: str) -> list[list[float]]:
    """Lists, separated by semicolons."""
    rows = [numbers(row) for row in text.split(";")]
    if len(set(map(len, rows))) > 1:
        raise typer.BadParameter(f"The rows of {text!r} differ in length.")
    return rows


def prior(text: str) -> float | list[float]:
    found = numbers(text)
    return found if len(found) > 1 else found[0]


def groups(texts: list[str]) -> dict[str, list[str]]:
    """Each is NAME=A,B, or a column that is a group by itself."""
    found: dict[str, list[str]] = {}
    for text in texts:
        name, _, members = text.partition("=")
        found.setdefault(name, []).extend(members.split(",") if members else [name])
    return found


def baselines(texts: list[str]) -> dict[str, str]:
    """Each is COLUMN=LEVEL, as the name of a level's feature is."""
    for text in texts:
        if "=" not in text:
            raise ValueError(f"--baseline {text} is not like region=north.")
    return dict(text.split("=", 1) for text in texts)


def axis(text: str) -> tuple[str, list[float | None]]:
    """NAME=LIST. Whole numbers stay whole, since a size or a count must be."""
    name, _, listed = text.partition("=")
    if not (name and listed):
        raise typer.BadParameter(f"{text!r} is not like b1=0.8,0.9.")
    parts = [part for part in listed.split(",") if part != "None"]  # None is the full batch
    found = [float(f"{value:.12g}") for value in numbers(",".join(parts))]
    whole: list[float | None] = [int(value) if value.is_integer() else value for value in found]
    if "None" in listed.split(","):
        whole.append(None)
    return name.replace("-", "_"), whole


def degrees(text: str) -> int | list[int]:
    found = integers(text)
    return found if len(found) > 1 else found[0]


def rate(text: str) -> str | float:
    try:
        return text if text == "auto" or text.startswith("decay:") else float(text)
    except ValueError:
        raise typer.BadParameter(
            f"{text!r} is neither a number, auto nor decay:RATE:STEPS."
        ) from None


def by_label(parse: Callable[[str], object]) -> Callable[[str], object]:
    """One value for all the runs, or LABEL=VALUE,… A label may itself hold =."""

    def parsed(text: str) -> object:
        if "=" not in text:
            return parse(text)
        pairs = (part.rpartition("=") for part in text.split(","))
        return {label.strip(): parse(value) for label, _, value in pairs}

    return parsed


def scheme(text: str) -> str | int:
    return int(text) if text.isdecimal() else text
