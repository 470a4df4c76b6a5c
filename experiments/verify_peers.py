"""lipjax beside whichever other verifiers are installed, on lists of instances with known verdicts.

Every run goes through `lipjax verify`, pinned to one core, and every run of lipjax starts with an empty
compilation cache. With several --cores, each takes its own share of the instances. Linux only.
"""

import csv
import json
import os
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from experiments.common import figure, print_machine, print_table, run_command

DECIDED = ("sat", "unsat")
LISTED, ALONE = "lipjax, one list", "lipjax, a process each"
Row = dict[str, Any]
# alpha-beta-CROWN's own settings under its exp_configs, by a part of the network's path.
OWN_SETTINGS = {
    **{"carvana": "22/carvana-unet-all", "biasfield": "22/cifar_biasfield", "gcas": "22/reach_probability_gcas"},
    **{"reach_prob": "22/reach_probability", "dubins": "22/dubins-rejoin", "resnet_a": "22/resnet_A"},
    **{"resnet_b": "22/resnet_B", "cctsdb": "23/cctsdb_yolo", "cgan": "23/cgan", "collins": "23/collins-rul-cnn"},
    **{"dist_shift": "23/dist-shift", "metaroom": "23/metaroom", "nn4sys": "23/nn4sys", "tll": "23/tllVerifyBench"},
    **{"traffic": "23/gtrsb", "vit_": "23/vit", "cora": "24/cora", "linearizenn": "24/linearizenn", "lsnc": "24/lsnc"},
    **{"ml4acopf": "24/ml4acopf", "safenlp": "24/safenlp", "TinyYOLO": "24/yolo-xiangruzh"},
}


def command(core: int, *arguments: object) -> tuple[float, float, str]:
    with tempfile.TemporaryDirectory() as cache:
        return run_command("verify", *arguments, cache=cache, prefix=("taskset", "-c", str(core)), OMP_NUM_THREADS="1")


def run_list(core: int, instances: list[list[str]], verifier: str, timeout: float, *more: object) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        listing, out = Path(folder) / "instances.csv", Path(folder) / "out.jsonl"
        with listing.open("w", newline="") as file:
            csv.writer(file).writerows([network, unsafe, timeout] for network, unsafe, _ in instances)
        seconds, memory, _ = command(core, "--instances", listing, "--out", out, "--verifier", verifier, *more)
        rows = [json.loads(line) | {"witness": None, "memory": memory} for line in out.read_text().splitlines()]
    # lipjax's own start-up counts against it, and not against the verifiers that it calls.
    start_up = (seconds - sum(row["seconds"] for row in rows)) / len(rows) if verifier == "lipjax" else 0
    return [row | {"seconds": row["seconds"] + start_up} for row in rows]


def with_own_settings(core: int, instance: list[str], adapted: Row, timeout: float) -> Row:
    """The better of that and the run with our adapter's settings."""
    if not (name := next((name for part, name in OWN_SETTINGS.items() if part in instance[0]), None)):
        return adapted
    settings = Path(os.environ["LIPJAX_ABCROWN"], f"complete_verifier/exp_configs/vnncomp{name}.yaml")
    limit = adapted["seconds"] if adapted["verdict"] in DECIDED else timeout
    with suppress(RuntimeError):  # It crashed.
        (own,) = run_list(core, [instance], "abcrown", limit, "--settings", settings)
        return own if own["verdict"] in DECIDED else adapted
    return adapted


def run_share(core: int, instances: list[list[str]], peers: list[str], timeout: float) -> dict[str, list[Row]]:
    results = {LISTED: run_list(core, instances, "lipjax", timeout)}
    for (network, unsafe, _), listed in zip(instances, results[LISTED], strict=True) if peers else []:
        row = listed  # What the list left undecided takes no part in any ratio.
        if listed["verdict"] in DECIDED:
            seconds, memory, output = command(core, network, unsafe, "--timeout", timeout)
            row = listed | {"verdict": output.partition("\n")[0], "seconds": seconds, "memory": memory}
        results.setdefault(ALONE, []).append(row)
    results |= {peer: run_list(core, instances, peer, timeout) for peer in peers}
    for index, adapted in enumerate(results.get("abcrown", [])):
        results["abcrown"][index] = with_own_settings(core, instances[index], adapted, timeout)
    return results


def summarise(results: dict[str, list[Row]], expected: list[str]) -> None:
    rows = []
    for name, outcomes in results.items():
        decided = [
            (row["verdict"], truth) for row, truth in zip(outcomes, expected, strict=True) if row["verdict"] in DECIDED
        ]
        wrong = sum(truth in DECIDED and verdict != truth for verdict, truth in decided)
        new = sum(truth not in DECIDED for _, truth in decided)
        errors = sum(row["verdict"] == "error" for row in outcomes)
        longest, memory = (max(row[key] for row in outcomes) for key in ("seconds", "memory"))
        rows.append([name, f"{len(decided)} of {len(outcomes)}", new, wrong, errors, figure(longest), figure(memory)])
    print_table(["verifier", "decided", "of them open before", "wrong", "errors", "longest, s", "peak GB"], rows)

    peers = {name: outcomes for name, outcomes in results.items() if name not in (LISTED, ALONE)}
    if not peers:
        return
    peers["the fastest on each instance"] = [
        min(rows, key=lambda row: (row["verdict"] not in DECIDED, row["seconds"]))
        for rows in zip(*peers.values(), strict=True)
    ]
    rows = []
    for name, outcomes in peers.items():
        both = [
            runs
            for runs in zip(outcomes, results[LISTED], results[ALONE], strict=True)
            if all(r["verdict"] in DECIDED for r in runs)
        ]
        theirs, listed, alone = (sum(runs[column]["seconds"] for runs in both) for column in range(3))
        if both:
            rows.append([name, len(both), *map(figure, (theirs, listed, theirs / listed, alone, theirs / alone))])
    print_table(["against", "both decide", "their s", "one list, s", "times", "a process each, s", "times"], rows)
    families = defaultdict(lambda: np.zeros(2))
    for runs in zip(outcomes, results[LISTED], strict=True):
        if all(run["verdict"] in DECIDED for run in runs):
            families[Path(runs[0]["network"]).parent.name] += [run["seconds"] for run in runs]
    print_table(["family", "times as fast"], sorted([name, figure(a / b)] for name, (a, b) in families.items()))


def main(
    folders: Annotated[list[Path], typer.Argument(help="Each has an expected.csv of network, property and verdict.")],
    peer: Annotated[list[str] | None, typer.Option(help="abcrown, marabou or neuralsat. Repeat it.")] = None,
    every: Annotated[int, typer.Option(help="Take the first line and every so many after it.")] = 1,
    timeout: float = 30,
    cores: int = 1,
    rows_out: Annotated[Path | None, typer.Option(help="A JSON file for every single result.")] = None,
) -> None:
    instances = [
        [str(folder.resolve() / network), str(folder.resolve() / unsafe), truth]
        for folder in folders
        for network, unsafe, truth, *_ in list(csv.reader((folder / "expected.csv").read_text().splitlines()))[1::every]
    ]
    shares = [instances[core::cores] for core in range(cores)]
    with ThreadPoolExecutor(cores) as pool:
        parts = list(pool.map(partial(run_share, peers=peer or [], timeout=timeout), range(cores), shares))
    results = {name: [row for part in parts for row in part[name]] for name in parts[0]}
    if rows_out:
        rows_out.write_text(json.dumps(results))
    print_machine()
    summarise(results, [truth for share in shares for _, _, truth in share])


if __name__ == "__main__":
    typer.run(main)
