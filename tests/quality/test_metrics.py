"""Figures for outputs that are written out here, so that each can be worked out on paper."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import cohen_kappa_score, roc_auc_score

import pipeline
from pipeline import JobError
from tests.harness import command
from tests.quality.support import invoke
from tests.quality.written import ABC, LEVELS, YES_NO, assert_figures, boolean_columns, spread_columns, write_output


def test_boolean_figures(evaluate):
    gold = ["yes", "yes", "no", "yes", "no", "no", "no", "no", "", "yes"]
    result = evaluate(YES_NO, gold, boolean_columns([0.95, 0.75, 0.65, 0.35, 0.35, 0.25, 0.05, 0.05, 0.9, None]))
    assert result["confusion"] == [[4, 1], [1, 2]]
    assert result["classes"]["true"] == pytest.approx({"rows": 3, "precision": 2 / 3, "recall": 2 / 3, "f1": 2 / 3})
    assert_figures(result, rows=8, blank=1, unanswered=1, accuracy=6 / 8, accuracy_low=0.4093, accuracy_high=0.9285)
    assert_figures(result, baseline=5 / 8, macro_f1=(4 / 5 + 2 / 3) / 2, auc=(5 + 5 + 3.5) / 15)
    assert_figures(result, brier=(3 * 0.05**2 + 2 * 0.25**2 + 2 * 0.65**2 + 0.35**2) / 8)
    assert_figures(result, calibration_error=(3 * (0.65 - 1 / 3) + 2 * 0.25 + 3 * 0.05) / 8)
    curve = [list(each.values()) for each in result["reliability"]]
    assert np.allclose(curve, [[3, 0.65, 1 / 3], [2, 0.75, 1], [3, 0.95, 1]])
    kept = [list(each.values()) for each in result["kept"]]
    assert np.allclose(kept, [[0.95, 3 / 9, 3, 1], [0.75, 6 / 9, 5, 1], [0.65, 1, 8, 6 / 8]])


def test_choice_figures(evaluate):
    a, b = (0.7, 0.2, 0.1), (0.1, 0.9, 0.0)
    result = evaluate(ABC, ["a", "a", "a", "b", "c", "c"], spread_columns(ABC, [a, a, b, b, a, a]))
    assert result["confusion"] == [[2, 1, 0], [0, 1, 0], [2, 0, 0]]
    assert result["worst_pairs"] == [{"gold": "c", "answer": "a", "rows": 2}, {"gold": "a", "answer": "b", "rows": 1}]
    assert result["classes"]["a"] == pytest.approx({"rows": 3, "precision": 1 / 2, "recall": 2 / 3, "f1": 4 / 7})
    assert result["classes"]["c"] == {"rows": 2, "precision": None, "recall": 0, "f1": 0}
    assert_figures(result, accuracy=1 / 2, baseline=1 / 2, macro_f1=(4 / 7 + 2 / 3 + 0) / 3, auc=None)
    assert_figures(result, brier=(2 * 0.14 + 1.62 + 0.02 + 2 * 1.34) / 6, calibration_error=(4 * 0.2 + 2 * 0.4) / 6)


def test_score_figures_from_indexes_texts_and_mean_ratings(evaluate):
    spreads = [(0.8, 0.2, 0), (0.2, 0.7, 0.1), (0.6, 0.3, 0.1), (0, 0.4, 0.6), (0, 0.1, 0.9)]
    result = evaluate(LEVELS, ["0", "mid", "1.25", "1.75", "HIGH"], spread_columns(LEVELS, spreads))
    assert_figures(result, accuracy=4 / 5, mean_absolute_error=(0.2 + 0.1 + 0.75 + 0.15 + 0.1) / 5)
    assert_figures(result, spearman=1 - 6 * 2 / (5 * 24))
    # Gold has (1, 2, 2) of each level and the answers (2, 1, 2): by chance, the squared gaps would sum to 35 / 5.
    assert_figures(result, weighted_kappa=1 - 1 / 7)


def test_figures_that_one_class_cannot_define_are_null(evaluate):
    assert_figures(evaluate(YES_NO, ["no", "no"], boolean_columns([0.1, 0.2])), accuracy=1, macro_f1=1, auc=None)
    result = evaluate(LEVELS, ["Mid", "Mid"], spread_columns(LEVELS, [(0, 1, 0)] * 2))
    assert_figures(result, accuracy=1, spearman=None, weighted_kappa=None)
    assert_figures(evaluate(YES_NO, ["", " "], boolean_columns([0.1, 0.2])), accuracy=None, rows=0, blank=2)


@pytest.mark.parametrize(
    "gold",
    [
        [" Yes", "NO\xa0", " "],
        ["TRUE", "false", None],
        ["1.0", "0E+00", ""],
        ["1,0", "n", "\t"],
        [True, False, None],
        [1, 0, None],
        [1.0, 0.0, float("nan")],
        pa.array(["y", "f", None]).dictionary_encode(),
    ],
    ids=str,
)
def test_gold_is_read_as_people_type_it(evaluate, gold):
    assert_figures(evaluate(YES_NO, gold, boolean_columns([0.9, 0.1, 0.9])), accuracy=1, rows=2, blank=1)


@pytest.mark.parametrize(
    ("kind", "labels", "gold"),
    [
        ("choice", ["Card lost", "Café"], ["card  LOST ", "cafe\u0301"]),
        ("choice", ["us", "US"], ["us", "US"]),
        ("choice", ["20", "007"], [20.0, 7.0]),
        ("choice", ["yes", "no"], [True, False]),
        ("choice", ["nan", "NA"], ["nan", "NA"]),
        ("score", ["1", "2", "3"], ["1.2", "2.0", "3"]),
        ("score", ["0", "50", "100"], ["10", "60", "80"]),
    ],
)
def test_labels_that_look_like_something_else_keep_their_meaning(evaluate, kind, labels, gold):
    question = {"type": kind, "instructions": "?", "criteria": labels}
    result = evaluate(question, gold, spread_columns(question, np.eye(len(labels)).tolist()))
    assert_figures(result, accuracy=1, rows=len(labels))


@pytest.mark.parametrize(
    ("question", "gold", "message"),
    [
        (ABC, ["a", "d\x1b", "1", "1"], r"first in row 2: '1' \(2\), 'd' \(1\)\..*'a', 'b', 'c'"),
        (LEVELS, ["1", "2", "3", "-1"], r"'3' \(1\), '-1' \(1\).*from 0 to 2"),
        (ABC | {"criteria": ["us", "US", "uk"]}, ["Us"] * 4, "'Us'"),
        (ABC | {"criteria": ["yes", "no", "maybe"]}, [1] * 4, "'1'"),
    ],
)
def test_unknown_and_ambiguous_gold_is_listed(evaluate, question, gold, message):
    with pytest.raises(JobError, match=message):
        evaluate(question, gold, spread_columns(question, [(1, 0, 0)] * 4))


def test_two_outputs_are_compared_row_by_row(evaluate, tmp_path):
    write_output(tmp_path / "old.parquet", boolean_columns([0.1] * 5 + [0.9, 0.9, 0.1, None, 0.1]))
    columns = boolean_columns([0.9] * 5 + [0.1, 0.9, 0.1, 0.9, 0.9])
    against = evaluate(YES_NO, ["1"] * 9 + [""], columns, against=tmp_path / "old.parquet", list_moved=6)["against"]
    assert_figures(against, rows=9, agreement=2 / 9, moved_rows=7)
    assert against["moves"][0] == {"other": "false", "this": "true", "rows": 6}
    assert against["moved"][4:] == [
        {"row": 5, "other": "false", "this": "true"},
        {"row": 6, "other": "true", "this": "false"},
    ]
    paired = against["paired"]
    assert_figures(paired, rows=8, only_this_right=5, only_other_right=1, other_accuracy=2 / 8, difference=4 / 8)
    assert_figures(paired, p_value=2 * (1 + 6) / 64, low=0.4 - 0.45546, high=0.4 + 0.45546)


def test_outputs_of_other_rows_are_not_compared(evaluate, tmp_path):
    write_output(old := tmp_path / "old.parquet", boolean_columns([0.1, 0.9]))
    with pytest.raises(JobError, match="only one of them ends after 2 rows"):
        evaluate(YES_NO, ["1"] * 3, boolean_columns([0.9] * 3), against=old)
    pq.write_table(pq.read_table(old).take([1, 0]), old)
    with pytest.raises(JobError, match="'text' differs in row 1"):
        evaluate(YES_NO, ["1"] * 2, boolean_columns([0.9] * 2), against=old)


@pytest.mark.parametrize("levels", [2, 4])
def test_scores_on_another_scale_are_not_compared(evaluate, tmp_path, levels):
    other = LEVELS | {"criteria": list("wxyz"[:levels])}
    write_output(old := tmp_path / "old.parquet", spread_columns(other, [np.eye(levels)[1].tolist()]))
    with pytest.raises(JobError, match="'q' has another number of levels"):
        evaluate(LEVELS, ["Mid"], spread_columns(LEVELS, [(0, 1, 0)]), against=old)


def test_a_near_miss_is_not_rounded_up_to_the_mark(evaluate, tmp_path):
    write_output(old := tmp_path / "old.parquet", boolean_columns([0.9] * 30_000))
    evaluate(YES_NO, [True] * 30_000, boolean_columns([0.1] + [0.9] * 29_999))
    shown = command("evaluate", tmp_path / "job.json", "--against", old, "--min-accuracy", 1)
    assert "Accuracy     >99.9%" in shown.stdout and ">99.9% of 30,000 rows; 1 moved" in shown.stdout
    assert shown.stderr == "Below --min-accuracy 1: q is at 0.999967.\n"


def test_the_interval_of_a_perfect_score_ends_at_100(evaluate, tmp_path):
    evaluate(YES_NO, [True] * 127, boolean_columns([0.9] * 127))  # here floats put it just short of 1
    assert "100.0% (95% interval 97.1% to 100.0%)" in command("evaluate", tmp_path / "job.json").stdout


MODELS = {
    "calibrated": lambda p: p,
    "overconfident": lambda p: p**2,
    "just short at every cut": lambda p: np.full_like(p, 0.895),
    "worst where surest": lambda p: np.where(p > 0.97, 0.8, p),
}


@pytest.mark.parametrize("model", MODELS)
def test_the_recommended_cut_meets_its_target_on_fresh_rows(evaluate_all, model):
    rng, trials = np.random.default_rng(1), 120

    def draw(rows):
        probabilities = np.round(1 - rng.random(rows) ** 2 / 2, 2)
        return probabilities, rng.random(rows) < MODELS[model](probabilities)

    drawn = {f"q{trial}": draw(600) for trial in range(trials)}
    columns = {f"gold_{name}": is_right for name, (_, is_right) in drawn.items()}
    for name, (probabilities, _) in drawn.items():
        columns |= boolean_columns(probabilities.tolist(), name)
    gold = {name: f"gold_{name}" for name in drawn}
    results = evaluate_all(dict.fromkeys(drawn, YES_NO), gold, columns, target_accuracy=0.9)
    cuts = [each["cut"] for each in results.values() if each["cut"]["outcome"] == "found"]
    fresh, is_right = draw(200_000)
    misses = sum(is_right[fresh >= cut["review_below"]].mean() < 0.9 for cut in cuts)
    assert misses <= trials * (1 - results["q0"]["cut"]["confidence"])
    if model == "calibrated":  # the best cut keeps 77%
        assert len(cuts) == trials
        assert np.mean([cut["share_kept"] for cut in cuts]) > 0.55
        assert all(abs(np.mean(fresh >= cut["review_below"]) - cut["share_kept"]) < 0.08 for cut in cuts)


@pytest.mark.parametrize(
    ("right", "wrong", "outcome"),
    [
        (58, 0, "too_little_gold"),
        (59, 0, "found"),
        (97, 3, "too_little_gold"),
        (95, 5, "too_little_gold"),
        (400, 100, "unreachable"),
    ],
)
def test_it_says_why_there_is_no_cut(evaluate, right, wrong, outcome):
    answers = [row % 2 == 0 for row in range(right + wrong)]
    gold = [answer == (row < right) for row, answer in enumerate(answers)]
    cut = evaluate(YES_NO, gold, boolean_columns([0.9 if answer else 0.1 for answer in answers]), target_accuracy=0.95)[
        "cut"
    ]
    assert (cut["outcome"], cut["review_below"]) == (outcome, 0.9 if outcome == "found" else None)


@pytest.mark.parametrize("target", [0, 1, 95, float("nan")])
def test_a_target_is_a_share(evaluate, target):
    with pytest.raises(JobError, match=r"such as 0\.95"):
        evaluate(YES_NO, [True], boolean_columns([0.9]), target_accuracy=target)


def test_a_cut_shows_what_it_does_to_a_rare_label(evaluate, tmp_path):
    gold = [False] * 900 + [True] * 20 + [True] * 5 + [False] * 16 + [True] * 20
    columns = boolean_columns([0.02] * 920 + [0.98] * 21 + [0.45] * 20)
    cut = evaluate(YES_NO, gold, columns, target_accuracy=0.9)["cut"]
    assert (cut["outcome"], cut["review_below"]) == ("met_by_baseline", None)
    unflagged = evaluate(YES_NO | {"review_below": 0.9}, gold, columns)["unflagged"]
    assert_figures(unflagged["true"], rows=25, precision=5 / 21, recall=5 / 25)
    assert invoke("evaluate", tmp_path / "job.json", "--min-accuracy", 0.9).exit_code == 0
    with pytest.raises(pipeline.PipelineError, match=r"Below --min-f1 0\.7: q is at 0\.56"):
        invoke("evaluate", tmp_path / "job.json", "--min-f1", 0.7)


def test_the_rows_that_a_cut_keeps_have_precision_and_recall(evaluate, tmp_path):
    gold = [True] * 198 + [False] * 2 + [False] * 200 + [True, False] * 100
    columns = boolean_columns([0.99] * 200 + [0.01] * 200 + [0.6] * 200)
    cut = evaluate(YES_NO, gold, columns, target_accuracy=0.95)["cut"]
    assert cut["review_below"] == 0.99
    assert_figures(cut["classes"]["true"], rows=198, precision=0.99, recall=1)
    assert "that the cut keeps" in invoke("evaluate", tmp_path / "job.json", "--target-accuracy", 0.95).stdout


def test_a_better_threshold_is_suggested(evaluate):
    gold, probabilities = [True] * 30 + [False] * 170, [0.95] * 30 + [0.85] * 40 + [0.1] * 130
    suggestion = evaluate(YES_NO, gold, boolean_columns(probabilities))["thresholds"]["true"]
    assert_figures(suggestion, current=0.5, suggested=0.91, current_f1=0.6, f1=1)


def test_a_suggested_threshold_is_not_flattered_by_the_rows_it_was_chosen_on(evaluate_all):
    rng, columns = np.random.default_rng(0), {}
    names = [f"q{trial}" for trial in range(40)]
    for name in names:
        columns |= {f"gold_{name}": rng.random(60) < 0.15, **boolean_columns(rng.random(60).round(2).tolist(), name)}
    results = evaluate_all(dict.fromkeys(names, YES_NO), {name: f"gold_{name}" for name in names}, columns)
    for name in names:
        gold, probability = columns[f"gold_{name}"], np.array(columns[f"{name}_probability"])
        given = probability >= results[name]["thresholds"]["true"]["suggested"]
        results[name]["on_own_rows"] = 2 * (gold & given).sum() / (gold.sum() + given.sum())
    assert np.mean([each["on_own_rows"] - each["thresholds"]["true"]["f1"] for each in results.values()]) > 0.01


@pytest.mark.parametrize("rows", [300, 120_000])
def test_counted_figures_equal_those_of_the_libraries(evaluate_all, rows):
    """The larger table has more distinct numbers than are kept exactly."""
    rng = np.random.default_rng(rows)
    probability, spreads = rng.random(rows), rng.dirichlet([1, 1, 1], rows)
    truth, score = rng.random(rows) < probability, spreads @ [0, 1, 2]
    rating = np.round(np.clip(score + rng.normal(0, 0.5, rows), 0, 2) * 4) / 4
    columns = {"truth": truth, "rating": rating, "b": probability >= 0.5, "b_probability": probability}
    columns |= {"q": score, "q_level": spreads.argmax(axis=1), "q_confidence": probability}
    columns |= {f"q_p_{level}": spreads[:, level] for level in range(3)}
    results = evaluate_all({"b": YES_NO, "q": LEVELS}, {"b": "truth", "q": "rating"}, columns)
    assert_figures(results["b"], auc=roc_auc_score(truth, probability), brier=np.mean((probability - truth) ** 2))
    assert_figures(
        results["q"], spearman=spearmanr(rating, score).statistic, mean_absolute_error=np.abs(rating - score).mean()
    )
    kappa = cohen_kappa_score(np.floor(rating + 0.5), columns["q_level"], weights="quadratic")
    assert_figures(results["q"], weighted_kappa=kappa)


def test_memory_does_not_grow_with_gold_rows(evaluate, tmp_path):
    def peak_bytes(rows):
        evaluate(YES_NO, np.arange(rows) % 3 == 0, {"q": np.ones(rows, bool), "q_probability": np.full(rows, 0.9)})
        tracemalloc.start()
        pipeline.evaluate(tmp_path / "job.json", against=tmp_path / "out.parquet")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(700_000) < peak_bytes(300_000) + 2_000_000
