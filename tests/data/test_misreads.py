"""Files that are easily misread give their rows, or a message that names the cause."""

import io
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lipjax
from lipjax import LipjaxError
from lipjax.data import tables
from lipjax.data.columns import Columns
from lipjax.data.results import writing_results
from lipjax.data.sources import Tables


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name, **columns):
    batches = list(Tables([name], Columns(**columns)).batches())
    labels = [rows.labels.distinct[i] for rows in batches if rows.labels for i in rows.labels.index]
    return [text for rows in batches for text in rows.items.to_pylist()], labels


def save(name, rows, monkeypatch=None):
    if name.endswith(".xlsx"):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(name)
        return name
    content = "".join(("\t" if name in ("a.tsv", "-") else ",").join(map(str, row)) + "\n" for row in rows)
    if name == "-":
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(content.encode())))
    else:
        Path(name).write_text(content)
    return name


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.xlsx", "a.txt", "-"])
@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([["Export of May"], ["text", "label"], ["Oil", 2], ["Goal", 1]], ["Oil", "Goal"]),
        ([["Export of May"], ["id", "Text"], [1, "Oil"], [2, "Goal"]], ["Oil", "Goal"]),
        ([["From", "May"], [], ["label", "text"], [1, "Oil"], [2, "Goal"]], ["Oil", "Goal"]),
        ([["id", "channel", "body"], [1, "mail", "Oil"], [2, "text", "Goal"], [3, "mail", "Bye"]], "named 'text'"),
        ([["channel", "body"], ["mail", "Oil"], ["text", "Goal"], ["mail", "Bye"]], "named 'text'"),
        ([["", "channel", "body"], ["a", "text", "Goal"], ["b", "mail", "Bye"]], "named 'text'"),
        ([["m1", "text", "Oil rose"], ["m2", "image", "A goal"]], "like a row of data"),
        ([["body", ""], ["Oil rose", "text"], ["A goal", "image"]], "named 'text'"),
        ([["From", "May"], ["id", "text", 2024], [1, "Oil rose", 5]], ["Oil rose"]),
        ([[3, "text", "Goal"], [4, "mail", "Bye"]], "like a row of data"),
        ([["Goal", "a"], ["text", "label"], ["Oil", "b"]], "rows lie above it"),
        ([["review", "sentiment"], ["Oil rose", 2], ["Goal", 1]], "named 'text'.*'review'"),
    ],
)
def test_one_rule_finds_the_header_in_every_format(name, rows, expected, monkeypatch):
    if isinstance(expected, list):
        assert read(save(name, rows, monkeypatch))[0] == expected
    else:
        with pytest.raises(LipjaxError, match=expected):
            read(save(name, rows, monkeypatch))


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_a_text_that_says_text_is_no_header(name):
    with pytest.raises(LipjaxError, match=r"no column is named 'text' .found 'message'"):
        read(save(name, [["message"], ["Oil rose"], ["Text"], ["Goal"]]))


@pytest.mark.parametrize(
    "lines",
    [
        ["Call, text, or email us today", "Oil, gas, and coal rose"],
        ["It costs 1,000 dollars", "They sold 2,500 cars"],
        ["Hello", "text", "Goal"],
        ["\tAn indented line", "\tAnd another"],
        ["[AP] Oil rose", "{sic} Goal"],
    ],
)
def test_sentences_stay_lines(lines):
    Path("a.txt").write_text("\n".join(lines))
    assert read("a.txt")[0] == lines
    with pytest.raises(LipjaxError, match="no column is named 'body'"):
        read("a.txt", text="body")


@pytest.mark.parametrize(
    "content",
    [
        "text\nOil\n",
        "Call, text, email\nOil, gas, coal\n",
        "Oil rose, 2\nA goal, 1\n",
        "label,message\nham,Hi, how are you\nspam,Win, now, here\n",
        "Review Text | Class\nOil prices rose | pos\nA goal | neg\n",
        "__label__2 Oil rose\n",
    ],
)
def test_what_could_be_either_needs_a_format(content):
    Path("a.txt").write_text(content)
    with pytest.raises(LipjaxError, match="--format lines"):
        read("a.txt")
    assert read("a.txt", format="lines")[0] == content.splitlines()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", "text\nCafé\n"), ("a.txt", "Café\n"), ("a.json", '["Café"]'), ("a.jsonl", '{"text": "Café"}')],
)
def test_an_encoding_is_named_and_never_guessed(name, content, encoding):
    Path(name).write_bytes(content.encode(encoding))
    assert read(name, encoding=encoding)[0] == ["Café"]
    for wrong in (None, "no such"):
        Path(name).write_bytes(content.replace("é", "e" if "16" in encoding else "é").encode(encoding))
        with pytest.raises(LipjaxError, match=f"{name}: .*--encoding"):
            read(name, encoding=wrong)


def test_a_subject_and_a_body_are_joined_alike_in_every_format():
    rows = [{"subject": "Hi", "body": "there"}, {"subject": None, "body": "alone"}, {"subject": "", "body": ""}]
    Path("a.json").write_text(json.dumps(rows, indent=1))
    Path("a.csv").write_text("n,body,subject\n1,there,Hi\n2,alone,\n3,,\n")
    pq.write_table(pa.Table.from_pylist(rows), "a.parquet")
    for name in ("a.json", "a.csv", "a.parquet"):
        assert read(name, text=["subject", "body"])[0] == ["Hi there", "alone", ""]


def test_joined_lines_are_named_and_the_likeliest_first(caplog):
    meant = '"two\nlines",1\n'
    Path("a.csv").write_text("text,label\n" + 5 * meant + '"Unclosed,1\nGoal,1\n27",3\n')
    assert len(read("a.csv")[0]) == 6
    assert [note.partition(";")[0] for note in caplog.messages] == [
        "a.csv: quotation marks join the lines 12 to 14, 2 to 3, 4 to 5, and those of 3 more rows"
    ]


@pytest.mark.parametrize("long", ["text", "kept"])
def test_repeats_in_parquet_come_in_batches_of_the_usual_size(long, monkeypatch):
    monkeypatch.setattr(tables, "BATCH_CHARACTERS", 2**16)
    table = pa.table({"text": ["a"] * 3000, "kept": ["b"] * 3000} | {long: ["x" * 5000, "y"] * 1500})
    pq.write_table(table, "a.parquet")
    batches = list(Tables(["a.parquet"], Columns(keep=("kept",))).batches())
    assert max(rows.items.nbytes + rows.kept.nbytes for rows in batches) < 2**18
    assert pa.concat_tables(rows.kept for rows in batches) == table.select(["kept"])
    assert [text for rows in batches for text in rows.items.to_pylist()] == table["text"].to_pylist()


def test_a_legend_is_not_taken_for_the_workbooks_table():
    book = openpyxl.Workbook()
    for sheet, rows in (
        (book.active, [["body"], ["Oil"], ["Goal"]]),
        (book.create_sheet("key"), [["text"], ["class"]]),
    ):
        for row in rows:
            sheet.append(row)
    book.save("a.xlsx")
    with pytest.raises(LipjaxError, match="'Sheet' may be the table"):
        read("a.xlsx")
    assert read("a.xlsx", text="body")[0] == ["Oil", "Goal"]


def test_nanoseconds_reach_json_lines():
    times = pa.array([1], pa.timestamp("ns"))
    with writing_results(Path("a.jsonl")) as append:
        append(
            pa.table(
                {"at": times, "all": pa.ListArray.from_arrays([0, 1], times), "span": pa.array([1], pa.duration("ns"))}
            )
        )
    spelled = "1970-01-01 00:00:00.000000001"
    assert json.loads(Path("a.jsonl").read_text()) == {"at": spelled, "all": [spelled], "span": "1"}


def trained(data, *labels):
    return lipjax.train(data, *labels, epochs=1, validation=0, arch="lipslev", channels=2, embedding=2).classes


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["Spam", "spam", "spam ", "ham", "spam"], ["ham", "spam"]),
        ([1, "1.0", 0, 1, "+1", "1.000e+00", "-0.0"], [0, 1]),
        (["NA", "EU", "none"], ["EU", "NA", "none"]),
    ],
)
def test_spellings_of_one_label_are_one_class(labels, classes):
    Path("a.jsonl").write_text("".join(json.dumps({"text": "abc", "label": label}) + "\n" for label in labels))
    save("a.csv", [["text", "label"], *(["abc", label] for label in labels)])
    assert trained("a.jsonl") == trained("a.csv") == trained(["abc"] * len(labels), labels) == classes


def test_a_gap_among_numbers_is_named_with_its_row():
    save("a.csv", [["text", "label"], ["a", 0], ["b", 1], ["c", "NA"]])
    for use in (trained, lambda name: list(lipjax.stream(lipjax.load("news"), name))):
        with pytest.raises(LipjaxError, match=r"a\.csv: line 4 has the label 'NA', which means that it is missing"):
            use("a.csv")


def test_truth_values_are_labels():
    save("a.xlsx", [["text", "label"], ["a", True], ["b", False]])
    assert trained("a.xlsx") == ["FALSE", "TRUE"]
    assert next(lipjax.stream(lipjax.load("news"), "a.xlsx"))["label"].to_pylist() == [1, 0]


def test_a_folder_of_text_files_has_its_classes(caplog):
    for name, content in {
        "1/a.txt": "Goal\r\nscored\r\n",
        "0/deep/b.TXT": "\ufeffOil",
        "README.txt": "",
        "0/c.doc": "",
        "0/.c.txt": "",
    }.items():
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data", name).write_bytes(content.encode())
    assert trained("data") == [0, 1]
    table = next(lipjax.stream(lipjax.load("news"), "data"))
    assert caplog.messages == ["data: left out 1 files that are not .txt: 0/c.doc"] * 2
    expected = {"file": ["0/deep/b.TXT", "1/a.txt"], "text": ["Oil", "Goal\r\nscored"], "label": [0, 1]}
    assert table.select(list(expected)).to_pydict() == expected


def test_names_of_files_are_not_taken_for_texts():
    model = lipjax.load("news")
    for names in (["a.csv", "data/b.parquet"], iter(["*.jsonl.gz"])):
        with pytest.raises(LipjaxError, match="look like files"):
            next(lipjax.stream(model, names))
    assert len(next(lipjax.stream(model, ["see the attached a.csv"]))) == 1
