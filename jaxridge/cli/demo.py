"""jaxridge demo"""

from pathlib import Path

import jaxridge
from jaxridge.cli import compare, options, path, terminal


def demo(output: options.OutputFlags) -> None:
    """Compare optimizers and trace the path on the diabetes data. Figures go to jaxridge-demo/."""
    from jaxridge.cli import folder, results
    from jaxridge.files.diabetes import diabetes

    data = jaxridge.Frames(lambda: [diabetes()], "y")
    with terminal.progress_bar():
        comparison = jaxridge.compare(data, None, 0.1)
        trace = jaxridge.ridge_path(data, None, standardize=True)
    if output.json:
        terminal.print_json(
            {"compare": compare.document(comparison, data), "path": path.document(trace, data)}
        )
    else:
        terminal.say(f"Diabetes data (Efron et al. 2004): {data.n_rows} patients, in raw units.")
        terminal.say("\nTraining against the closed form, at lam 0.1:\n")
        results.show(comparison)
        terminal.say("\nThe regularization path, with standardised columns:\n")
        results.show(trace)
    with folder.writing(output.out or Path("jaxridge-demo")) as out:
        out.report("compare", comparison)
        out.report("path", trace)
