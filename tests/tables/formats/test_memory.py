"""Small files that stand for gigabytes."""

import gzip
import json

import numpy as np
import pyarrow as pa

from tests.tables.support import parquet, read_measured, write


def test_they_are_read_in_bounded_memory_or_refused_by_a_stated_limit(tmp_path):
    def packed(name, column, **options):
        return parquet(tmp_path / name, {"text": column}, compression="zstd", store_schema=False, **options)

    def zipped(name, text):
        return write(tmp_path / name, gzip.compress(text.encode(), 1))

    indexes = pa.array([None] * 100 + [0] * 300 + [1] * 300, pa.int32())
    wide = json.dumps(dict.fromkeys(map(str, range(900)), 1))
    files = {
        packed("repeats.parquet", pa.DictionaryArray.from_arrays(indexes, ["a", "x" * (2 << 20)])): "700",
        packed("cell.parquet", ["x" * (40 << 20)]): "32 MB a row",
        packed("list.parquet", pa.ListArray.from_arrays([0, 5 << 20], np.zeros(5 << 20, np.int8))): "32 MB a row",
        zipped("values.jsonl.gz", '{"text":[' + "{}," * 8_000_000 + "{}]}"): "over 1,000,000 values",
        zipped("values.json.gz", '[{"text":[' + "{}," * 8_000_000 + "{}]}]"): "over 1,000,000 values",
        zipped("nulls.jsonl.gz", '{"text":[' + "null," * 200_000 + wide + "]}"): "1",
        zipped("prose.jsonl.gz", '{"text":"' + "a," * 2_000_000 + '"}'): "1",
        zipped("cells.csv.gz", "id,text\n" + "ab," * 8_000_000): "line 2",
    }
    results, peak_mb = read_measured(*files)
    for (path, expected), result in zip(files.items(), results, strict=True):
        assert result == expected if expected.isdigit() else expected in result, path.name
    assert peak_mb < 500
