"""Make the bundled `news` from a trained model. Bands of three values keep the package's models under 5 MB."""

from pathlib import Path

import numpy as np
import typer

import lipjax


def main(trained: Path, out: Path) -> None:
    model = lipjax.load(trained)
    description, arrays = model.to_stored()
    bands = (4 * np.sign(arrays["bands"]) * (np.abs(arrays["bands"]) >= 3)).astype(np.int8)
    description["provenance"] = model.provenance
    lipjax.TextModel.from_stored(description, arrays | {"bands": bands}, model.class_table).save(out)


if __name__ == "__main__":
    typer.run(main)
