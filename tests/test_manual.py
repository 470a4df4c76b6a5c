"""The manual's examples run, on small files with the names that they use, and its links lead somewhere."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

from lipjax.cli import options
from lipjax.cli.main import run
from tests import networks, sounds, zoo

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "BUILD.md", *sorted(ROOT.glob("docs/*.md"))]
# These need another verifier, a download, or the authors' weights.
NEEDS_MORE = ("--verifier", "lipjax import", "ag_news", "hf:")
MY_FILTER = """
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

pipeline = make_pipeline(CountVectorizer(), MultinomialNB()).fit(["pear", "saw", "owl"], ["fruit", "tools", "birds"])
"""
TUTORIAL = ROOT / "docs/tutorial.md"
WORDS = {
    "spam": "winner claim your free prize reply collect urgent bonus voucher offer cash",
    "ham": "are we still on for lunch tomorrow sorry home late dinner keys",
}


def run_commands(block):
    for line in block.splitlines():
        if line.startswith("lipjax ") and not any(part in line for part in NEEDS_MORE):
            arguments = shlex.split(line, comments=True)[1:]
            brief = ["--epochs", "4", *["--channels=3", "--seconds=0.2", "--objective=plain"] * ("clips/train" in line)]
            assert run(arguments + brief * (arguments[0] == "train")) == 0, line


def code_blocks(page):
    """The language and the text of each fenced block."""
    return re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.fixture
def example_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(options, "start_jax", lambda: None)
    texts, topics = zoo.topics(np.random.default_rng(0), 12)
    table = pa.table({"id": range(12), "source": topics, "text": texts, "label": topics})
    for name in ("reviews.csv", "held-out.csv", "test.csv"):
        csv.write_csv(table, name)
    Path("headlines.csv").write_text(next(text for kind, text in code_blocks(ROOT / "docs/files.md") if kind == "csv"))
    many, kinds = zoo.topics(np.random.default_rng(0), 180)
    csv.write_csv(
        pa.table({"text": many, "label": ["spam" if kind == "fruit" else "ham" for kind in kinds]}), "sms.csv"
    )
    tags = ([topic, "odd"] if row % 2 else [topic] for row, topic in enumerate(topics))
    Path("tagged.jsonl").write_text(
        "\n".join(json.dumps({"text": t, "label": x}) for t, x in zip(texts, tags, strict=True))
    )
    Path("my_filter.py").write_text(MY_FILTER)
    Path("corpus").mkdir()
    pq.write_table(table, "corpus/a.parquet")
    pq.write_table(pa.table({"body": texts, "queue": [0, 1] * 6}), "tickets.parquet")
    for split in ("train", "test"):
        sounds.write_words(tmp_path / "clips" / split, 1)
    shutil.copytree("clips/test/low", "recordings")
    net = networks.mlp([8, 2])
    shutil.copy(net.save(tmp_path), "keywords.onnx")
    networks.write_property(tmp_path, [0] * 8, [1] * 8, 2, "(>= Y_0 99)")
    Path("instances.csv").write_text("net.onnx,property.vnnlib,30\n")
    shutil.copytree(ROOT / "tests/stored/vote", "model")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page != TUTORIAL and "\nlipjax " in page.read_text("utf-8")],
    ids=lambda page: page.name,
)
def test_the_shell_examples_run(page, example_files):
    for language, text in code_blocks(page):
        if language == "sh":
            run_commands(text)


@pytest.mark.parametrize("name", ["README.md", "docs/text.md"])
def test_the_opening_example_prints_what_the_page_shows(name, example_files, capsys):
    (_, command), (_, shown), *_ = code_blocks(ROOT / name)
    run_commands(command)
    # The terminal's width decides where a table wraps, and how long its rule is.
    assert sorted(capsys.readouterr().out.replace("─", "").split()) == sorted(shown.replace("─", "").split())


def test_the_tutorial_runs_from_start_to_end(example_files):
    rng = np.random.default_rng(0)
    for name, count in (("train.csv", 40), ("validation.csv", 6), ("test.csv", 6)):
        labels = list(WORDS) * (count // 2)
        texts = [" ".join(rng.permutation(WORDS[label].split())) for label in labels]
        csv.write_csv(pa.table({"text": texts, "label": labels}), name)
    for language, text in code_blocks(TUTORIAL):
        if language == "sh":
            run_commands(text)
        elif language == "python":
            exec(text, {})
    assert Path("report.html").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_page_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}, anchor
