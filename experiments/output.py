"""Where the experiments put their figures: figures/, under the working folder."""

from pathlib import Path


def save(figure, name):
    file = Path("figures", f"{name}.png")
    file.parent.mkdir(exist_ok=True)
    figure.savefig(file, dpi=110)
    print(f"Wrote {file}")
