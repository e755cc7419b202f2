from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

import pipeline


@pytest.fixture
def matched(project):
    def matched(cells, wanted, metadata=None):
        table = pa.table({"text": ["hello"] * len(cells), "cell": cells}, metadata=metadata)
        question = {"type": "boolean", "instructions": "Is it urgent?", "when": {"cell": wanted}}
        labeled = pipeline.label(table, state="text", questions={"q": question}, provider=project.settings["provider"])
        return [row for row, status in enumerate(labeled["jev_status"].to_pylist()) if status != "skipped"]

    return matched


@pytest.mark.parametrize(
    ("cells", "wanted", "rows"),
    [
        (["en", " EN ", "english", "", None], "en", [0, 1]),
        (["en", " ", "", None], "", [1, 2, 3]),
        (["5", "5.0", "5,0", "05", "50"], 5, [0, 1, 2, 3]),
        ([1.0, 2.5, None, float("nan")], ["1", 2.5], [0, 1]),
        ([2**60, 2**60 + 1], 2**60 + 1, [1]),
        ([Decimal("1.10"), Decimal("1.11")], 1.1, [0]),
        (["Y", "TRUE", "1", "no", None], True, [0, 1, 2]),
        ([True, False, None], "no", [1]),
        ([True, False, None], 1, [0]),
        ([1, 0, 2], True, [0]),
        (["F", "N", "0"], "F", [0]),
        ([date(2027, 1, 4), date(2027, 1, 5)], "2027-01-04", [0]),
        ([["a", "b"], ["c"], [], None], "B", [0]),
        (pa.array(["a", "b", None, "a"]).dictionary_encode(), "a", [0, 3]),
        (pa.array(["a", "b", None], pa.string_view()), "b", [1]),
        (pa.nulls(2), "a", []),
    ],
)
def test_cells_match_however_they_are_spelled_or_typed(matched, cells, wanted, rows):
    assert matched(cells, wanted) == rows


def test_a_class_label_matches_by_name_or_number(matched):
    features = '{"info": {"features": {"cell": {"_type": "ClassLabel", "names": ["en", "de", "fr"]}}}}'
    assert matched([0, 1, 2, -1], ["de", 2], {"huggingface": features}) == [1, 2]


@pytest.mark.parametrize(("cells", "wanted"), [([1, 2], "high"), ([1, 2], ">1"), ([True], "maybe"), ([True], 2)])
def test_a_value_that_the_column_cannot_hold_is_refused(matched, cells, wanted):
    with pytest.raises(pipeline.JobError, match=r"`questions\.q\.when\.cell`.*never"):
        matched(cells, wanted)
