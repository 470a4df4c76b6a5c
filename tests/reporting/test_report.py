import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lipjax
from lipjax.cli import options
from lipjax.cli.demo import SENTENCES
from lipjax.cli.main import run
from lipjax.data.results import as_table, own_columns, writing_results
from lipjax.reporting.summaries import summarise
from tests import sounds

HOSTILE = [
    "<script>document.title='run'</script>",
    "=1+1",
    "'=1+1",
    "\x1b[2J\u202e",
    ' "a",\r\nb\0 ',
    "",
    "NA",
    "-",
    "'",
]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.links, self._open = [], {}, [], None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self._open = tag
        self.links += [
            value for name, value in attributes if name.endswith(("href", "src")) and not value.startswith("#")
        ]

    def handle_endtag(self, tag):
        self._open = None

    def handle_data(self, data):
        self.texts.setdefault(self._open, []).append(data)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(options, "start_jax", lambda: None)


def write(name, **columns):
    count = max(len(values) for values in columns.values() if isinstance(values, list))
    with writing_results(Path(name)) as append:
        append(pa.table({key: v if isinstance(v, list) else [v] * count for key, v in columns.items()}))


def hostile_report(name):
    shared = {"margin": 1.0, "method": "exact", "max_k": 2, "radius": 0, "correct": True, "witness_distance": 1}
    write(name, text="abc", prediction=HOSTILE[0], witness=HOSTILE, label=HOSTILE[0], **shared)
    assert run(["report", name]) == 0
    return Path("report.html").read_text("utf-8")


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".parquet"])
def test_witnesses_come_back_exactly_and_stay_text(suffix):
    html = hostile_report(f"_$x^$<img src=x>{suffix}")
    page = Page(html)
    assert list(map(json.loads, page.texts["code"])) == HOSTILE
    assert not {"script", "img"} & set(page.tags)
    assert not page.links
    assert not re.search("[\x1b\0\u202e]", html)
    assert f"_$x^$<img src=x>{suffix}" in page.texts["text"]


def test_the_figures_are_the_commands(capsys):
    pq.write_table(pa.table({"text": [*SENTENCES, "x"], "label": [0, 1, 3, 3, 1, 9]}), "in.parquet")
    assert run(["certify", "news", "in.parquet", "--out", "a.csv", "--method", "exact", "--max-k", "2", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert run(["attack", "news", "in.parquet", "--out", "b.jsonl", "--no-labels"]) == 0
    assert run(["certify", "news", "in.parquet", "--out", "c.csv", "--method", "rs-del", "--samples", "200"]) == 0
    lipjax.report(["a.csv", "b.jsonl", "c.csv"], "report.html")
    page = Page(Path("report.html").read_text("utf-8"))
    assert page.texts["td"][:8] == [
        "a.csv",
        "exact",
        summary["model"],
        "6",
        "accuracy on the 5 rows with known labels",
        *(f"{100 * x:.1f}" for x in summary["verified_accuracy"]),
    ]
    assert page.texts["h2"] == ["Summary", "Texts", "Randomised deletion"]
    assert "1 rows are not scored" in "".join(page.texts["p"])


def scored_rows():
    """Spam is found at the margins 9 and 3 and missed at 2. Ham is called spam at 5."""
    columns = {"label": ["spam"] * 3 + ["ham"] * 3, "prediction": ["spam", "spam", "ham", "spam", "ham", "ham"]}
    columns |= {"correct": [True, True, False, False, True, True], "margin": [9.0, 3, 2, 5, 1, 8]}
    return (
        {"text": list("abcdef"), "prediction": None}
        | columns
        | {"method": "lipschitz", "max_k": 2, "radius": [2, 0, 0, 1, 0, 1]}
    )


def test_the_curves_follow_the_threshold_and_the_worst_case():
    summary = summarise(
        "rows",
        [own_columns(as_table({k: pa.array(v) if isinstance(v, list) else v for k, v in scored_rows().items()}))],
    )
    spam = summary.labels["spam"]
    recall, precision = summary.confusion.curve(spam, is_binary=True)
    assert (3 * recall).tolist() == [1, 1, 2, 2, 3, 3]
    assert precision.tolist() == [1, 1 / 2, 2 / 3, 2 / 4, 3 / 5, 3 / 6]
    recall, precision = summary.confusion.proved_curve(spam, 2)
    assert ((3 * recall).tolist(), precision.tolist()) == ([2, 1, 1], [2 / 3, 1 / 3, 1 / 4])


def test_the_page_leads_with_a_summary_and_has_no_empty_column():
    write("a.csv", **scored_rows())
    assert run(["report", "a.csv"]) == 0
    page = Page(html := Path("report.html").read_text("utf-8"))
    assert "66.7 % are right, and 33.3 % are proved" in html[: html.index("<svg")]
    assert "<td>ham</td><td>2</td><td>1</td>" in html
    assert {"called spam", "true label", "radius"} <= set(page.texts["th"])
    assert "edits to break it" not in page.texts["th"]
    assert re.findall(r'class="text">(\w)</td><td>(\w+)', html) == [
        *[("e", "ham"), ("f", "ham"), ("b", "spam"), ("a", "spam")],
        *[("d", "ham"), ("c", "spam")],
    ]


def test_the_words_that_voted_are_marked_unless_the_texts_are_left_out(capsys):
    pq.write_table(pa.table({"text": ["<b>zanzibar</b> striker", "zanzibar"], "label": [1, 3]}), "in.parquet")
    assert run(["certify", "news", "in.parquet", "--out", "a.csv", "--method", "exact", "--max-k", "2"]) == 0
    assert run(["report", "a.csv", "--model", "news"]) == 0
    page = Page(Path("report.html").read_text("utf-8"))
    assert "<b>zanzibar</b>" in page.texts["span"]
    assert "Sports" in page.texts["td"]
    assert page.texts["b"] == ["a.csv"]
    assert run(["report", "a.csv", "--model", "news", "--no-texts"]) == 0
    assert not re.search("zan|bar|strik", Path("report.html").read_text("utf-8"))
    assert run(["report", "a.csv", "--model", "news-lipslev"]) == 1
    assert "no result was made by the model" in capsys.readouterr().err


def test_speech_and_instances_get_their_own_sections(tmp_path, request):
    clips, model = sounds.write_words(tmp_path / "clips", 1), request.config.rootpath / "tests/stored/spectrogram"
    for epsilon in ("0.001", "0.5"):
        assert (
            run(["certify", str(model), str(clips), "--epsilon", epsilon, "--method=crown", "--out", f"{epsilon}.csv"])
            == 0
        )
    write(
        "v.parquet", network="n.onnx", verifier="lipjax", verdict=["sat", "unsat", "timeout"], seconds=[0.5, 2.0, 30.0]
    )
    lipjax.report(["0.001.csv", "0.5.csv", "v.parquet"], "report.html")
    page = Page(Path("report.html").read_text("utf-8"))
    assert page.texts["h2"] == ["Summary", "Speech", "Instances"]
    assert "0.001.csv and 1 more" in page.texts["text"]
    assert page.texts["td"][-8:] == ["v.parquet", "lipjax", "1", "1", "1", "0", "0", "2.5"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n", "give a result file"),
        ("text,label\na,1\n", "not a result of certify"),
        ("text,method\n", "no rows"),
        ("text,prediction,margin,method,max_k,radius\na,1,1,ibp,1,7\n", "was changed"),
        ("text,prediction,margin,method,max_k,radius\na,1,x,ibp,1,1\n", "was changed"),
        ("text,prediction,margin,method,max_k,radius\na,1,1,ibp,1,1\na,1,1,exact,1,1\n", "several runs"),
    ],
)
def test_another_file_is_refused(content, message, capsys):
    Path("a.csv").write_text(content)
    assert run(["report", "a.csv"]) == 1
    assert message in capsys.readouterr().err


def test_a_browser_shows_the_page_and_runs_nothing(tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("Chromium is not installed")
    hostile_report("a.csv")
    explained = lipjax.run(lipjax.load("news"), HOSTILE)
    lipjax.report({"a": "a.csv", "<i>explained</i>": explained}, "report.html")
    flags = ["--headless", "--disable-background-networking", "--disable-component-update", "--no-first-run"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    line = [browser, *flags, "--dump-dom", (tmp_path / "report.html").as_uri()]
    page = Page(subprocess.run(line, capture_output=True, text=True, timeout=120, check=True).stdout)
    assert page.texts["title"] == ["lipjax report"]
    assert {"svg", "ins", "del", "span"} <= set(page.tags)
    assert not {"script", "i"} & set(page.tags)
    assert list(map(json.loads, page.texts["code"])) == HOSTILE
