"""`verify`: decide a VNN-LIB property of an ONNX network."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lipjax.data.atomic import replacing, require_replaceable, start_of
from lipjax.data.instances import Instance, read_instances
from lipjax.errors import LipjaxError, require_range
from lipjax.keywords import PathLike
from lipjax.runtime.deadline import Deadline
from lipjax.runtime.progress import showing_progress
from lipjax.verifier import external
from lipjax.verifier.onnx_models import load_model
from lipjax.verifier.properties import Property
from lipjax.verifier.tables import tabulated
from lipjax.verifier.vnnlib import read_vnnlib
from lipjax.verifier.witnesses import Original, Witness

if TYPE_CHECKING:
    from lipjax.verifier.graph import Graph

VERIFIERS = ("lipjax", *external.NAMES)
DEFAULT_TIMEOUT = 60.0
_LONGEST_TIMEOUT = 10**6
_NOTHING_ASKED = "the property's box is empty, or its assertions contradict each other, so it holds for any network"

Decided = tuple[str, Witness | None, str]


@dataclass(frozen=True)
class Verification:
    """What `verify` gives.

    Args:
        verdict: sat (an unsafe input exists), unsat (none does), unknown, timeout or error.
        seconds: From the call on.
        witness: For sat, the flat `inputs` and the `outputs` that the original ONNX file gives for them.
        detail: The cause of an error, why the verdict is unknown, or that an unsat is of an empty box.

    >>> Verification("unsat", 0.2).result_text()
    'unsat\\n'
    """

    verdict: str
    seconds: float
    witness: Witness | None = None
    detail: str = ""

    def witness_text(self) -> str | None:
        """The witness in VNN-COMP's format, with every digit that is needed to read it back exactly."""
        if self.witness is None:
            return None
        pairs = [
            f"({letter}_{index} {np.format_float_positional(value, trim='0')})"
            for letter, values in zip("XY", self.witness, strict=True)
            for index, value in enumerate(values)
        ]
        return "(" + "\n ".join(pairs) + ")"

    def result_text(self) -> str:
        """VNN-COMP's result file."""
        return "".join(f"{part}\n" for part in (self.verdict, self.witness_text()) if part)


@contextmanager
def _blaming(subject: object) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise LipjaxError(f"{subject}: {error}") from error


def _own(network: Any, property: Any, deadline: Deadline, attack: bool, branch_on: str) -> Decided:
    from lipjax.verifier.instance import decide
    from lipjax.verifier.onnx_files import to_graph, to_onnx

    is_file, tables = isinstance(network, Path), None
    model = load_model(network) if is_file else to_onnx(network)
    with _blaming(network if is_file else "the graph"):  # Before the property, which may be long.
        tables = tabulated(model) if is_file else None
        graph = to_graph(tables.model if tables else model) if is_file else network
    unsafe, original = read_vnnlib(property) if isinstance(property, Path) else property, Original(model)

    def confirm(point: np.ndarray) -> Witness | None:
        return next(
            filter(None, (original.confirm(unsafe, x) for x in (tables.originals(point) if tables else [point]))), None
        )

    with _blaming(" on ".join(str(x) for x in (property, network) if isinstance(x, Path)) or "the property"):
        original.require_names(unsafe.names)
        if tables:
            unsafe.require_fit(*original.count_values())
        found = decide(graph, tables.widened(unsafe) if tables else unsafe, confirm, deadline, attack, branch_on)
    return found if unsafe.cases else (*found[:2], _NOTHING_ASKED)


def _other(name: str, network: Path, property: Path, deadline: Deadline, settings: PathLike | None) -> Decided:
    original, unsafe = Original(load_model(network)), read_vnnlib(property)
    unsafe.require_fit(*original.count_values())
    verdict, inputs, detail = external.run_external(name, network, property, deadline.left(), settings)
    if verdict != "sat" or inputs is None:
        return verdict, None, detail or ("" if unsafe.cases else _NOTHING_ASKED)
    if witness := original.confirm(unsafe, inputs):
        return "sat", witness, ""
    return "unknown", None, f"{name} said sat, but the network does not violate the property at its witness"


def _require_options(verifier: str, attack: bool, branch_on: str, settings: PathLike | None) -> None:
    if verifier not in VERIFIERS:
        raise LipjaxError(f"unknown verifier {verifier!r}; choose one of {', '.join(VERIFIERS)}")
    if branch_on not in ("auto", "inputs", "neurons"):
        raise LipjaxError(f"cannot branch on {branch_on!r}; choose auto, inputs or neurons")
    if settings is not None and (verifier != "abcrown" or not Path(settings).is_file()):
        raise LipjaxError(f"{settings}: settings must be a file, and only abcrown takes one")
    if verifier != "lipjax":
        if not attack or branch_on != "auto":
            raise LipjaxError("the attack and the branching can be chosen only for the lipjax verifier")
        external.require_installed(verifier)


def _is_verdict(path: Path) -> bool:
    return bool(re.fullmatch(r"(unsat|unknown|timeout)\s*|sat\s+\(\(X_0 .*", start_of(path), re.DOTALL))


def verify(
    network: "PathLike | Graph",
    property: PathLike | Property,
    timeout: float = DEFAULT_TIMEOUT,
    *,
    verifier: str = "lipjax",
    attack: bool = True,
    branch_on: str = "auto",
    settings: PathLike | None = None,
    out: PathLike | None = None,
    force: bool = False,
    progress: bool = False,
) -> Verification:
    """Decide whether an input in the property's boxes gives an unsafe output.

    Args:
        network: An ONNX file, which may be gzipped, or a `Graph`. One that cannot be used raises `LipjaxError`.
        property: A VNN-LIB file, likewise, or what `read_vnnlib` gives.
        timeout: Seconds from the call, reading and compiling included.
        verifier: `lipjax`, or your own `abcrown`, `marabou` or `neuralsat`.
        attack: Whether to look for witnesses by gradient descent too.
        branch_on: `inputs`, `neurons`, or `auto` for inputs where they are few.
        settings: A YAML file of alpha-beta-CROWN's own, in place of those that lipjax gives it.
        out: Where to write VNN-COMP's result file. With `force` it replaces a file that is no earlier result.
        progress: Whether to show it on standard error.

    Returns:
        A `Verification`.

    >>> verify("docs/examples/net.onnx", "docs/examples/property.vnnlib").verdict
    'unsat'
    """
    start = time.monotonic()
    _require_options(verifier, attack, branch_on, settings)
    require_range("timeout", timeout, 0.001, _LONGEST_TIMEOUT)
    files: Any = [Path(x) if isinstance(x, str | os.PathLike) else x for x in (network, property)]
    paths, deadline = [x for x in files if isinstance(x, Path)], Deadline(timeout)
    if verifier != "lipjax" and len(paths) < 2:
        raise LipjaxError("another verifier needs files; write the graph with to_onnx")
    if out:
        require_replaceable(Path(out), _is_verdict, force, *paths)
    with replacing(Path(out)) if out else BytesIO() as file, showing_progress(None, shown=progress):
        try:
            if verifier == "lipjax":
                outcome = deadline.run(partial(_own, files[0], files[1], deadline, attack, branch_on))
            else:
                outcome = _other(verifier, files[0], files[1], deadline, settings)
        except TimeoutError:
            outcome = ("timeout", None, "")
        result = Verification(outcome[0], time.monotonic() - start, *outcome[1:])
        if out and result.verdict == "error":
            raise LipjaxError(result.detail)
        file.write(result.result_text().encode() if out else b"")
    return result


def locate(folder: Path, name: str) -> Path:
    """VNN-COMP's lists name the unpacked files, and its repositories hold gzipped ones."""
    path = folder / name
    packed = Path(f"{path}.gz")
    return packed if packed.is_file() and not path.exists() else path


def verify_instances(
    instances: PathLike,
    timeout: float | None = None,
    *,
    verifier: str = "lipjax",
    attack: bool = True,
    branch_on: str = "auto",
    settings: PathLike | None = None,
    encoding: str | None = None,
    start: int = 0,
) -> Iterator[tuple[Instance, Verification]]:
    """Verify each line of an instances.csv in turn. One that fails gets the verdict error, and the others go on.

    Args:
        instances: Lines of NETWORK,PROPERTY,SECONDS. The files lie beside the list.
        timeout: In place of the lines' own.
        verifier: As for `verify`, and so are `attack`, `branch_on` and `settings`.
        encoding: Of the list, if it is not UTF-8.
        start: The lines to skip.

    Returns:
        An iterator of each line and its `Verification`.

    >>> [result.verdict for _, result in verify_instances("docs/examples/instances.csv")]
    ['unsat']
    """
    _require_options(verifier, attack, branch_on, settings)
    check = partial(verify, verifier=verifier, attack=attack, branch_on=branch_on, settings=settings)
    if timeout is not None:
        require_range("timeout", timeout, 0.001, _LONGEST_TIMEOUT)
    listing = Path(instances)

    def run(instance: Instance) -> tuple[Instance, Verification]:
        began = time.monotonic()
        limit = next(limit for limit in (timeout, instance.timeout, DEFAULT_TIMEOUT) if limit is not None)
        try:
            network, unsafe = (locate(listing.parent, name) for name in (instance.network, instance.property))
            return instance, check(network, unsafe, limit)
        except Exception as error:  # Whatever goes wrong with one instance must not cost the others.
            cause = str(error) if isinstance(error, LipjaxError) else repr(error)
            return instance, Verification("error", time.monotonic() - began, detail=cause)

    return map(run, read_instances(listing, encoding)[start:])
