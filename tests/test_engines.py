"""The function of Arrow batches gives the rows of `lipjax certify`, also in Spark and in Hugging Face datasets."""

import pickle
import shutil
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lipjax
from lipjax import engines
from lipjax.cli.demo import SENTENCES

TABLE = pa.table({"id": range(8), "body": [*SENTENCES, "", "=😀\u200b", "Oil."], "topic": [0, 1, 2, 3] * 2})
COLUMNS = {"text_column": "body", "label_column": "topic"}


@pytest.fixture
def expected(tmp_path):
    pq.write_table(TABLE, tmp_path / "in.parquet")
    lipjax.run(lipjax.load("news"), tmp_path / "in.parquet", tmp_path / "out.parquet", keep=["id"], **COLUMNS)
    return pq.read_table(tmp_path / "out.parquet").to_pylist()


def test_each_kind_of_batch_comes_back_as_that_kind(expected):
    certifier = lipjax.BatchCertifier("news", keep={"id": "int64"}, **COLUMNS)
    batches = list(certifier(iter([*TABLE.to_batches(3), TABLE.to_batches()[0][:0]])))
    assert {batch.schema for batch in batches} == {certifier.schema}
    assert pa.Table.from_batches(batches).to_pylist() == certifier(TABLE).to_pylist() == expected
    assert certifier(TABLE.to_pydict()) == certifier(TABLE).to_pydict()
    assert certifier(TABLE.to_pylist()[0]) == expected[0]


@pytest.mark.parametrize("name", ["labels", "flag", "word-pairs"])
@pytest.mark.parametrize("task", ["certify", "predict", "attack"])
def test_the_schema_fits_every_kind_of_result(name, task):
    model = lipjax.load(f"tests/stored/format-2/threats/{name}")
    rows = lipjax.BatchCertifier(model, task)(pa.table({"text": ["apple pear", ""]}))
    assert rows.to_pylist() == pa.concat_tables(lipjax.stream(model, ["apple pear", ""], task)).to_pylist()


def test_a_process_opens_the_model_once_and_needs_no_folder(tmp_path, monkeypatch):
    packed = pickle.dumps(lipjax.BatchCertifier(shutil.copytree("tests/stored/vote", tmp_path / "model")))
    shutil.rmtree(tmp_path / "model")
    opened, own = [], lipjax.TextModel.opened
    monkeypatch.setattr(engines, "_pipelines", {})
    monkeypatch.setattr(lipjax.TextModel, "opened", lambda *given: opened.append(given) or own(*given))
    assert [len(pickle.loads(packed)(pa.table({"text": ["owl"]}))) for _ in range(3)] == [1, 1, 1]
    assert len(opened) == 1


def test_a_model_that_was_calibrated_again_is_not_taken_for_the_old_one():
    models = [news := lipjax.load("news"), news.calibrated(SENTENCES, [3] * len(SENTENCES))]
    old, new = (lipjax.BatchCertifier(one, "predict")({"text": ["Oil."]})["probability"] for one in models)
    assert old != new


@pytest.mark.parametrize(("batch", "message"), [(TABLE, "no column 'text'"), (pa.table({"text": ["", None]}), "None")])
def test_a_batch_without_texts_is_refused(batch, message):
    with pytest.raises(lipjax.LipjaxError, match=message):
        lipjax.BatchCertifier("news")(batch)


@pytest.mark.parametrize("has_loaded", [False, True])
def test_datasets_maps_it_in_several_processes(has_loaded, expected, tmp_path):
    program = f"""
import datasets, lipjax, pyarrow.parquet as pq
if __name__ == "__main__":
    certifier = lipjax.BatchCertifier({'lipjax.load("news")' if has_loaded else '"news"'}, **{COLUMNS})
    rows = datasets.Dataset(pq.read_table("in.parquet")).map(certifier, batched=True, num_proc=2)
    print(list(rows["radius"]), list(rows["id"]))
"""
    (tmp_path / "program.py").write_text(program)
    ended = subprocess.run([sys.executable, "program.py"], cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert ended.stdout.strip() == f"{[row['radius'] for row in expected]} {list(range(8))}", ended.stderr


@pytest.mark.skipif(not shutil.which("java"), reason="Spark needs Java")
def test_spark_gives_the_rows_of_certify(expected, tmp_path, monkeypatch):
    from pyspark.sql import SparkSession

    for name, value in {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}.items():
        monkeypatch.setenv(name, value)
    settings = dict.fromkeys(("spark.driver.host", "spark.driver.bindAddress"), "127.0.0.1")
    settings |= {"spark.ui.enabled": "false", "spark.sql.warehouse.dir": str(tmp_path)}
    with SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as spark:
        frame = spark.read.parquet(str(tmp_path / "in.parquet")).repartition(2)
        certifier = lipjax.BatchCertifier("news", keep=frame.select("id").schema, **COLUMNS)
        rows = frame.mapInArrow(certifier, certifier.spark_schema).collect()
    assert sorted((row.asDict() for row in rows), key=lambda row: row["id"]) == expected
