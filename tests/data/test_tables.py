import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lipjax import LipjaxError
from lipjax.data import tables
from lipjax.data.columns import Columns
from lipjax.data.labels import Classes, typed_together
from lipjax.data.results import writing_results
from lipjax.data.sources import Tables

EXPECTED = (["a, b; c", " NA ", "", 'say "007"\nnow'], [0, 1, 0, 1])
CLEAN = 'text,label\n"a, b; c",0\n NA ,1\n,0\n"say ""007""\nnow",1\n'
SAVED_AS = {
    "clean.csv": CLEAN,
    "mark.CSV": "\ufeff" + CLEAN,
    "header.csv": CLEAN.replace("text,label", "Text ,LABEL"),
    "title.csv": "News, 2027\n\n" + CLEAN,
    "empty-rows.csv": CLEAN.replace(" NA ", "\n,\n  \n NA ") + ",\n\n",
    "floats.csv": CLEAN.replace(",1\n", ",1.0\n"),
    "excel.csv": 'sep=;\nid;label;text;\r\n1;0;"a, b; c";\r\n2;1; NA ;\r\n3;0;;\r\n4;1;"say ""007""\nnow";',
    "spaced.csv": 'label, text\n0, "a, b; c"\n1, " NA "\n0, \n1, "say ""007""\nnow"\n',
    "tabs.tsv": 'text\tlabel\na, b; c\t0\n NA \t1\n\t0\n"say ""007""\nnow"\t1\n',
    "lines.jsonl": '{"text": "a, b; c", "label": 0}\n\n{"Label": 1, "Text": " NA "}\r\n{"text": "", "label": 0.0}\n'
    '{"text": "say \\"007\\"\\nnow", "label": 1}',
}


def read_labelled(path, columns):
    source = Tables([str(path)], columns)
    batches = list(source.batches())
    labels = [rows.labels.distinct[index] for rows in batches if rows.labels for index in rows.labels.index]
    texts = [text for rows in batches for text in rows.items.to_pylist()]
    return texts, typed_together(labels) if source.spells_labels else labels


def read(tmp_path, name, content, columns=None):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tuple(read_labelled(tmp_path / name, columns or Columns()))


@pytest.mark.parametrize("name", SAVED_AS)
def test_every_way_of_saving_gives_the_same_rows(name, tmp_path):
    assert read(tmp_path, name, SAVED_AS[name]) == EXPECTED
    assert read(tmp_path, name + ".gz", gzip.compress(SAVED_AS[name].encode())) == EXPECTED


def test_one_column_keeps_separators_and_the_empty_text(tmp_path):
    assert read(tmp_path, "one.csv", 'text\na, b\n\n""\n \n"c"\n')[0] == ["a, b", "", " ", "c"]


def test_unquoted_tsv_keeps_its_quotation_marks(tmp_path):
    assert read(tmp_path, "raw.tsv", 'text\tlabel\n"Hi" she said\tx\n"open\ty\n')[0] == ['"Hi" she said', '"open']


def test_labels_stay_strings_unless_all_are_integers(tmp_path):
    assert read(tmp_path, "codes.csv", "text,label\na,007\nb,7\n")[1] == ["007", "7"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "body,label\nx,1\n", "no column is named 'text'.*'body'.*--text-column"),
        ("a.csv", "text,Label,LABEL\nx,1,2\n", "2 columns are named 'label'"),
        ("a.csv", "text,label\nx,1\nx,y,1\n", "line 3 has 3 cells"),
        ("a.csv", 'text,label\nx,1\n"open,1\ny,0\n', "line 3 has broken quoting"),
        ("a.csv", "text,label\nx,\n", "line 2 has no label"),
        ("a.csv", "text,label\nx,1\ntext,label\n", "line 3 repeats the header"),
        ("a.csv", "hello,1\ntext,0\n", "no column is named 'text'.*if line 2 is the header"),
        ("a.csv", "hello,1\ntext,label\nx,0\n", "rows lie above it"),
        ("a.csv", "", "is empty"),
        ("a.csv", "text\né".encode("cp1252"), "not UTF-8"),
        ("a.csv", "text\né".encode("utf-16"), "not UTF-8"),
        ("a.jsonl", '{"text": "a"}\n{"text": null}', "line 2 has a null text"),
        ("a.jsonl", '{"text": 7}', "must be a string"),
        ("a.jsonl", '{"text": "a"}\n{"text": "b", "label": 1}', "only some rows have a label"),
        ("a.jsonl", '{"text": "\\ud800"}', "surrogate"),
        ("a.jsonl", '[{"text": "a"}]', "not an object"),
        ("a.jsonl", '{"text": "a"', "line 1 is not JSON"),
        ("a.parquet", "text", "cannot be read"),
        ("a.doc", "text", "unknown kind of file"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(name, content, message, tmp_path):
    with pytest.raises(LipjaxError, match=f"{name}: .*{message}"):
        read(tmp_path, name, content)


def test_a_null_in_parquet_is_named_by_its_row(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "BATCH_ROWS", 2)
    pq.write_table(pa.table({"text": ["a", "b", "c", None]}), tmp_path / "a.parquet")
    with pytest.raises(LipjaxError, match="row 4 has a null text"):
        read_labelled(tmp_path / "a.parquet", Columns())


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".parquet"])
def test_written_batches_read_back_in_order(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "BATCH_ROWS", 3)
    texts = [*EXPECTED[0], "\0İ😀\u2028\r\n", "x" * 200_000]
    with writing_results(tmp_path / f"out{suffix}") as append:
        for part in (texts[:2], texts[2:]):
            append(pa.table({"text": part, "label": [5] * len(part)}))
    assert read_labelled(tmp_path / f"out{suffix}", Columns()) == (texts, [5] * 6)


def test_a_spreadsheet_runs_no_formula(tmp_path):
    with writing_results(tmp_path / "out.csv") as append:
        append(pa.table({"text": ["=1+1", " @x", "-2+3", "'=1", "\tx", "'tis", "-1", "+"]}))
    written = read_labelled(tmp_path / "out.csv", Columns())[0]
    assert written == ["'=1+1", "' @x", "'-2+3", "''=1", "'\tx", "'tis", "-1", "+"]


def test_labels_match_by_spelling_then_loosely_then_by_name():
    classes = Classes(("a", "A", "1", "ham"), ("x", "y", "z", "Good"))
    assert [classes.index_of(label) for label in ("A", "a", 1, "1.0", "HAM", "good", "b")] == [1, 0, 2, 2, 3, 3, None]
