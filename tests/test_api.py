"""The public names: their types, their docstrings, and who may go around them."""

import ast
import inspect
import re
from collections import Counter
from pathlib import Path

import pytest
from mypy import api as mypy

import lipjax

ROOT = Path(__file__).parents[1]
MODULES = (lipjax, lipjax.verifier, lipjax.lipschitz, lipjax.reporting)
PUBLIC = {f"{module.__name__}.{name}": getattr(module, name) for module in MODULES for name in module.__all__}
PROGRAM = """
from pathlib import Path
from typing import assert_type

import optax

import lipjax

texts = ["good", "bad"]
model = lipjax.train(texts, [0, 1], seed=1, sample_weight=[1, 2.5], optimizer=optax.adam(0.1))
result = lipjax.certify(model, texts, max_k=2, method="exact", work_limit=1e6)
assert_type(model, lipjax.TextModel)
assert_type(result.witness, list[str | None])
proved: int = int(result.radius.sum())
assert_type(lipjax.attack(lipjax.load("news").with_bias({"Sports": 1}), texts, positions=5), lipjax.Result)
speech = lipjax.train(Path("clips"), epsilon=0.01, objective="ibp")
assert_type(lipjax.certify(speech, Path("clips"), epsilon=0.01, timeout=3).reason, list[str | None])
if summary := lipjax.run(lipjax.load(Path("model")), "in.csv", "out.csv", text_column="body", max_k=3, resume=True):
    lipjax.report([summary, result], "report.html")
assert_type(lipjax.verify("net.onnx", "property.vnnlib").verdict, str)
"""
MISTAKES = [
    "lipjax.certify(model, texts, maxk=2)",
    "lipjax.train(texts, [0, 1], epoch=2)",
    "lipjax.attack(model, texts, position=2)",
    "lipjax.run(model, texts, text_colum='body')",
    "lipjax.certify(model, texts, max_k='2')",
    "result.radii",
    "lipjax.cerify",
]


def trees(folder):
    return [ast.parse(path.read_text()) for path in (ROOT / folder).rglob("*.py")]


def imports(folder):
    for node in (node for tree in trees(folder) for node in ast.walk(tree)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (f"{getattr(node, 'module', '')}.{one.name}".strip(".") for one in node.names)


def test_a_typed_program_passes_and_each_misspelling_fails(tmp_path, monkeypatch):
    monkeypatch.setenv("MYPYPATH", str(ROOT))
    (program := tmp_path / "program.py").write_text(PROGRAM + "\n".join(MISTAKES))
    settings = [
        "--strict",
        "--follow-imports=silent",
        f"--cache-dir={tmp_path}",
        f"--config-file={ROOT}/pyproject.toml",
    ]
    report, *_ = mypy.run([*settings, str(program)])
    first = PROGRAM.count("\n") + 1
    assert set(map(int, re.findall(r":(\d+): error", report))) == set(range(first, first + len(MISTAKES))), report


@pytest.mark.parametrize("name", [name for name, value in PUBLIC.items() if callable(value)])
def test_a_public_name_has_arguments_a_result_and_an_example(name):
    value = PUBLIC[name]
    takes_any = value is not lipjax.LipjaxError and inspect.signature(value).parameters
    parts = [">>> "] + ["Args:"] * bool(takes_any) + ["Returns:"] * (not inspect.isclass(value))
    assert [part for part in parts if part not in value.__doc__] == []


def test_no_two_classes_share_a_name():
    names = Counter(node.name for tree in trees("lipjax") for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_the_package_imports_no_tools_of_testing():
    assert [name for name in imports("lipjax") if name.startswith(("unittest", "pytest"))] == []


def test_experiments_import_only_public_names():
    assert {name for name in imports("experiments") if name.startswith("lipjax.")} <= set(PUBLIC)
