"""Attack the clips that `lipjax certify` has certified, at every rival class and with no bound to spare them."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import typer

import lipjax
from lipjax.api.audio_certificates import Threat
from lipjax.audio.decide import Decision
from lipjax.data.results import read_results


def main(model: Path, folder: Path, results: Path, every: int = 1) -> None:
    table = pa.concat_tables(read_results(results))
    rows = table.filter(pc.equal(table["verdict"], "certified")).to_pylist()[::every]
    loaded, threat = lipjax.load(model), Threat(epsilon=rows[0]["epsilon"], domain=rows[0]["domain"])
    claims = threat.claims(loaded, [folder / row["input"] for row in rows])
    decision = Decision(claims).attack([(rival, True) for rival in range(len(loaded.classes) - 1)])
    broken = sum(witness is not None for witness in decision.witnesses)
    print(f"{broken} of {len(rows)} certified clips were falsified")
    raise typer.Exit(broken > 0)


if __name__ == "__main__":
    typer.run(main)
