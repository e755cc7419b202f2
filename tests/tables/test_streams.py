import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from pipeline.errors import JobError, RunStopped
from pipeline.tables.streams import stream_source
from tests.harness import texts
from tests.tables.support import job_for, read, table_of

SCHEMA = pa.schema({"id": pa.int64(), "text": pa.string()})
ROWS = pa.table({"id": range(30), "text": texts(30)})
STREAMS = {
    "reader": lambda: pa.RecordBatchReader.from_batches(SCHEMA, ROWS.to_batches(7)),
    "duckdb": lambda: duckdb.from_arrow(ROWS).order("id"),
    "polars": lambda: pl.from_arrow(ROWS),
}


@pytest.mark.parametrize("stream", STREAMS.values(), ids=STREAMS)
def test_a_stream_is_labeled_whole_or_sampled(project, stream):
    project.run(input=stream())
    assert (project.column("id"), project.assert_right()) == (list(range(30)), 30)
    project.run(input=stream(), sample=4)
    assert project.assert_right(read(project.output.with_name("rows.sample.parquet")).to_pylist()) == 4


@pytest.mark.parametrize("is_reread", [False, True])
def test_memory_stays_flat(is_reread):
    batches = (pa.record_batch([range(1000), [f"{number:01000}"] * 1000], SCHEMA) for number in range(60))
    source = stream_source(job_for(), pa.RecordBatchReader.from_batches(SCHEMA, batches))
    if is_reread:
        source.will_reread()
        next(source.chunks(100))
    before = pa.total_allocated_bytes()
    for _ in range(2 if is_reread else 1):
        seen = [(int(chunk.rows["text"][0].as_py()), pa.total_allocated_bytes()) for chunk in source.chunks(1000)]
        assert [number for number, _ in seen] == list(range(60))
        assert max(held for _, held in seen) - before < 8 << 20


def test_a_stream_that_fails_never_seems_to_have_ended():
    def batches():
        yield from ROWS.to_batches()
        raise ConnectionError("the database went away")

    source = stream_source(job_for(), pa.RecordBatchReader.from_batches(SCHEMA, batches()))
    source.will_reread()
    for _ in range(2):
        with pytest.raises(RunStopped, match="the database went away"):
            table_of(source)


def test_a_missing_column_is_named():
    with pytest.raises(JobError, match="Did you mean 'text'"):
        stream_source(job_for(state="txt"), ROWS)


def test_a_frames_consecutive_ids_are_carried():
    frame = pd.DataFrame({"text": ["a", "b"]}, index=pd.RangeIndex(7, 9, name="order"))
    assert table_of(stream_source(job_for(), frame)).to_pydict() == {"text": ["a", "b"], "order": [7, 8]}
    assert table_of(stream_source(job_for(), frame.reset_index(drop=True))).column_names == ["text"]


def test_single_rows_are_gathered_into_few_chunks():
    source = stream_source(job_for(), ROWS.to_reader(1))
    assert [chunk.rows.to_pydict() for chunk in source.chunks(1000)] == [ROWS.to_pydict()]


def test_small_batches_whose_dictionaries_cannot_be_joined_still_pass():
    kind, words = pa.dictionary(pa.int8(), pa.string()), texts(200)
    batches = [pa.record_batch({"text": pa.array(half, kind)}) for half in (words[:100], words[100:])]
    source = stream_source(job_for(), pa.RecordBatchReader.from_batches(batches[0].schema, batches))
    assert [text for chunk in source.chunks(1000) for text in chunk.rows["text"].to_pylist()] == words
