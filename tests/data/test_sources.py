"""Sheets, lines, pipes, tables without a header, and tensorflow-datasets."""

import datetime
import io
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import lipjax
from lipjax import LipjaxError
from lipjax.data.instances import read_instances
from lipjax.data.opening import open_texts
from lipjax.data.tfds import audio_without_tensorflow
from tests import sounds, zoo

TEXTS = ["NA", "007", "null", " a, b ", "=1+1"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name, **columns):
    batches = list(open_texts(name, columns).batches())
    labels = [str(rows.labels.distinct[i]) for rows in batches if rows.labels for i in rows.labels.index]
    return [text for rows in batches for text in rows.items.to_pylist()], labels


def save_sheets(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet for cell in row if cell.data_type == "f"):
            cell.data_type = "s"
    book.save("a.xlsx")


def test_a_workbook_gives_the_clean_rows():
    rows = [["Label", None, "Text "], [], *([1.0, None, text] for text in TEXTS), [0, None, 42], [0]]
    save_sheets(notes=[["about"]], data=[["A title"], *rows])
    assert read("a.xlsx") == ([*TEXTS, "42", ""], ["1"] * 5 + ["0"] * 2)


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"a": [["text"], ["x"]], "b": [["text"], ["y"]]}, "'a' and 'b' each hold"),
        ({"a": [["text"], [datetime.date(2020, 1, 2)]]}, "row 2 has a number, a date"),
        ({"a": [["body"], ["x"]]}, "found 'body'"),
    ],
)
def test_an_unclear_workbook_is_refused(sheets, message):
    save_sheets(**sheets)
    with pytest.raises(LipjaxError, match=message):
        read("a.xlsx")


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("\ufeff" + "\r\n\r\n".join(TEXTS), []),
        ("label\ttext\n" + "".join(f"x\t{text}\n" for text in TEXTS), ["x"] * 5),
        ("".join(f'{{"text": "{text}"}}\n' for text in TEXTS), []),
    ],
)
def test_lines_and_tables_come_from_a_text_file_or_a_pipe(content, labels, monkeypatch):
    Path("a.txt").write_bytes(content.encode())
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(content.encode())))
    assert read("a.txt") == read("-") == (TEXTS, labels)


def test_a_table_without_a_header_is_read_by_numbers_or_refused():
    Path("a.csv").write_text("".join(f'3;"{text}"\n' for text in TEXTS))
    assert read("a.csv", text_column="2", label_column="1", header=False) == (TEXTS, ["3"] * 5)
    with pytest.raises(LipjaxError, match="--no-header"):
        read("a.csv")
    Path("b.csv").write_text("a,b;c\n")
    with pytest.raises(LipjaxError, match="could be the separator"):
        read("b.csv", text_column="1", header=False)


def test_a_missing_extra_is_named(monkeypatch):
    Path("a.xlsx").touch()
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(LipjaxError, match=r"pip install .*\[xlsx\]"):
        read("a.xlsx")


PIECES = [
    b"text",
    b"label",
    b",",
    b";",
    b"\t",
    b'"',
    b"\n",
    b"\r",
    b"{",
    b"}",
    b'{"text":',
    b"1",
    b"\xff",
    b"\0",
    b" ",
    b"a.onnx",
]


@settings(max_examples=400, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.sampled_from(PIECES), max_size=14),
    st.sampled_from(["csv", "jsonl", "txt", "xlsx", "parquet"]),
    st.booleans(),
)
def test_any_bytes_give_rows_or_a_message_that_names_the_file(pieces, suffix, has_header):
    path = Path(f"a.{suffix}")
    path.write_bytes(b"".join(pieces))
    for reader in (lambda: read(path, header=has_header), lambda: read_instances(path)):
        try:
            outcome = reader()
        except LipjaxError as error:
            outcome = str(error)
        assert not isinstance(outcome, str) or outcome.startswith(str(path))


@pytest.fixture
def prepare(tmp_path, monkeypatch):
    """Write a data set in the form that tensorflow-datasets prepares, with its own writer."""
    import tensorflow_datasets as tfds
    from array_record.python.array_record_module import ArrayRecordWriter

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))

    def write(name, features, splits):
        with audio_without_tensorflow(tfds):
            folder, features = tmp_path / name / "1.0.0", tfds.features.FeaturesDict(features(tfds.features))
        folder.mkdir(parents=True)
        for split, examples in splits.items():
            writer = ArrayRecordWriter(str(folder / f"{name}-{split}.array_record-00000-of-00001"), "group_size:1")
            for example in examples:
                writer.write(features.serialize_example(example))
            writer.close()
        infos = [tfds.core.SplitInfo(split, [len(examples)], 1) for split, examples in splits.items()]
        with monkeypatch.context() as writing:  # Only writing this type asks for TensorFlow.
            writing.setattr(tfds.features.Audio, "dtype", np.int64)
            tfds.folder_dataset.write_metadata(data_dir=folder, features=features, split_infos=infos, check_data=False)

    return write


def test_tfds_texts_train_with_their_class_names_and_ag_news_is_joined(prepare):
    texts, labels = zoo.topics(np.random.default_rng(0), 60)
    names, labels = ["World", "Sports", "Business"], np.unique(labels, return_inverse=True)[1].tolist()
    rows = [{"title": "T", "description": text, "label": label} for text, label in zip(texts, labels, strict=True)]
    features = lambda f: {"title": f.Text(), "description": f.Text(), "label": f.ClassLabel(names=names)}  # noqa: E731
    prepare("ag_news_subset", features, {"train": rows[:50], "test": rows[50:]})
    model = lipjax.train("tfds:ag_news_subset", epochs=20)
    assert (model.classes, model.class_names) == ([0, 1, 2], names)
    (table,) = lipjax.stream(model, "tfds:ag_news_subset")
    assert table["text"].to_pylist() == [f"T {text}" for text in texts[50:]]
    assert all(table["correct"].to_pylist())
    assert read("tfds:ag_news_subset:1.0.0:train[:3]", text_column="title")[0] == ["T"] * 3
    for wrong in ("tfds:ag_news_subset:nowhere", "tfds:no_such_data"):
        with pytest.raises(LipjaxError, match=wrong):
            read(wrong)


def test_tfds_data_prepared_as_tfrecord_gets_the_mend(prepare):
    prepare("notes", lambda f: {"text": f.Text()}, {"test": [{"text": "a"}]})
    about = Path("notes/1.0.0/dataset_info.json")
    about.write_text(about.read_text().replace('"array_record"', '"tfrecord"'))
    with pytest.raises(LipjaxError, match=r"TFRecord.*TFDS_DATA_DIR"):
        read("tfds:notes")


def test_tfds_clips_are_heard_at_their_own_rate(prepare, request):
    rng = np.random.default_rng(0)
    rows = [
        {"audio": np.int64(2**15 * sounds.word(rng, hz, 16000)), "label": name} for name, hz in sounds.PITCHES.items()
    ]
    features = lambda f: {"audio": f.Audio(sample_rate=16000), "label": f.ClassLabel(names=list(sounds.PITCHES))}  # noqa: E731
    prepare("words", features, {"test": rows})
    (table,) = lipjax.stream(lipjax.load(request.config.rootpath / "tests/stored/spectrogram"), "tfds:words", "predict")
    assert table["prediction"].to_pylist() == table["label"].to_pylist() == list(sounds.PITCHES)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", 'text,"city, state"\n  hello,x\n', ["  hello"]),
        ("a.txt", '{ "text": "a" }\n', ["a"]),
        ("a.tsv", 'text\tlabel\n"He said\tx\nsecond\ty\na nail of 5"\tz\n', "may or may not join"),
    ],
)
def test_what_is_easily_misread(name, content, expected):
    Path(name).write_text(content)
    if isinstance(expected, list):
        assert read(name)[0] == expected
    else:
        with pytest.raises(LipjaxError, match=expected):
            read(name)


def test_a_formula_without_a_value_is_no_empty_row():
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"] = "text", "=) nice"
    book.save("a.xlsx")
    with pytest.raises(LipjaxError, match=r"row 2 .* formula"):
        read("a.xlsx")
