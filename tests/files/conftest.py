import pytest
from saved_tables import plain_table


@pytest.fixture
def fit(cli):
    def call(file, *flags, target="y", code=0):
        flags += ("--target", target) if target else ()
        return cli("fit", file, "--lam", 0.1, "--json", *flags, code=code)

    return call


@pytest.fixture
def frame():
    return plain_table()
