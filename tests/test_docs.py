"""The examples in the README, the docs and the docstrings run, and the docs miss no public name."""

import doctest
import importlib
import pkgutil
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer

import jaxridge
from jaxridge.cli.app import app

ROOT = Path(__file__).resolve().parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
TEXT = {name: page.read_text(encoding="utf-8") for name, page in PAGES.items()}


def blocks(name, language):
    return "".join(re.findall(rf"(?ms)^```{language}\n(.*?)^```", TEXT[name]))


def examples(name):
    """Each Python block of a page, and the text block right after it, which is what it prints."""
    return re.findall(r"(?ms)^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", TEXT[name])


@pytest.mark.parametrize("name", [name for name in PAGES if examples(name)])
@pytest.mark.slow
def test_python_examples_print_what_the_page_shows(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    for code, shown in examples(name):
        exec(compile(code, name, "exec"), namespace)
        printed = capsys.readouterr().out
        if shown:
            assert doctest.OutputChecker().check_output(shown, printed, flags), printed


def test_the_readmes_commands(cli):
    rng = np.random.default_rng(0)
    houses = pd.DataFrame({"area": rng.uniform(30, 200, 80), "zone": rng.choice(["N", "S"], 80)})
    houses["price"] = 3 * houses["area"] + 50 * (houses["zone"] == "N") + rng.normal(size=80)
    houses.to_csv("houses.csv", index=False)
    houses.drop(columns="price").to_csv("new_houses.csv", index=False)
    lines = re.findall(r"(?m)^jaxridge (.*)", blocks("README.md", "sh"))
    out = {line.split()[0]: cli(*shlex.split(line)).out for line in lines}
    assert np.allclose(np.array(out["predict"].split()[1:], float), houses["price"], atol=5)
    assert out["compare"].count("converged") == 2 and Path("results/sweep.png").is_file()


@pytest.mark.slow
def test_docstrings():
    names = [module.name for module in pkgutil.walk_packages(jaxridge.__path__, "jaxridge.")]
    results = [doctest.testmod(importlib.import_module(n)) for n in names if "__main__" not in n]
    failed, attempted = np.sum(results, axis=0)
    assert attempted and not failed


def test_every_public_name_and_flag_is_described():
    names = [*jaxridge.__all__, *jaxridge.exact.__all__, *jaxridge.descent.__all__]
    assert [name for name in names if name not in TEXT["api.md"]] == []
    commands = typer.main.get_command(app).commands.values()
    options = [option for command in commands for option in command.params]
    options = [option for option in options if not option.hidden]
    flags = {(o.secondary_opts or o.opts)[0] for o in options if o.opts[0].startswith("--")}
    assert {flag for flag in flags if flag not in TEXT["cli.md"]} == set()


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    for link, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", TEXT[name]):
        target = PAGES[name].parent / (link or name)
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", TEXT[target.name].lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("name", [name for name in PAGES if PAGES[name].parent.name == "guide"])
def test_each_page_of_the_guide_opens_with_an_example_and_its_output(name):
    assert examples(name)[0][1]
