import traceback

import pytest

import pipeline
from pipeline.job.loading import load_job

JOB = """\
input: rows.csv
state: text
provider: typesafe
output: out.parquet
questions:
  q: {type: boolean, instructions: Is it urgent}
"""


def options(count):
    return "{" + ", ".join(f"o{number}: null" for number in range(count)) + "}"


@pytest.fixture
def plan(project):
    def plan(text):
        project.rows(["hello"]).job.write_text(text, encoding="utf-8")
        return pipeline.plan(project.job)

    return plan


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (JOB + "bugdet: {run_usd: 1}", "`bugdet` is not a known key. Did you mean 'budget'"),
        (JOB + "limits: {concurency: 1}", "`limits.concurency` is not a known key. Did you mean 'concurrency'"),
        (JOB + "state: id", "line 7: `state` is repeated"),
        (JOB + "  q: {type: boolean, instructions: Again}", "`questions.q` is repeated"),
        (JOB.replace("state: text", "state: txt"), "Did you mean 'text'"),
        (JOB.replace("output: out.parquet\n", ""), "`output` is missing"),
        (JOB.replace("typesafe", "typsafe"), "Did you mean 'typesafe'"),
        (JOB.replace("typesafe", "{name: typesafe, api_key: abc}"), "environment variable"),
        (JOB + f"  c: {{type: choice, instructions: x, criteria: {options(1)}}}", "`questions.c.criteria`.*2 to 255"),
        (JOB + f"  c: {{type: choice, instructions: x, criteria: {options(256)}}}", "has 256 option"),
        (JOB + "  c: {type: choice, instructions: x, criteria: [a, a]}", "twice"),
        (JOB + "  s: {type: score, instructions: x, criteria: [a]}", "`questions.s.criteria`.*2 to 10"),
        (JOB + f"  s: {{type: score, instructions: x, criteria: {list(range(11))}}}", "has 11 level"),
        (JOB + "  b: {type: boolean, instructions: x, criteria: {yes: a, no: b}}", "`true` and `false`"),
        (JOB + "  b: {type: boolean, instructions: x, threshold: 50}", "`questions.b.threshold`"),
        (JOB + "  b: {type: boolean, instructions: ' '}", "`questions.b.instructions` is empty"),
        (JOB + "  b: {type: bool, instructions: x}", "Did you mean 'boolean'"),
        (JOB + "  b: {type: boolean, instructions: {a: .nan}}", "`questions.b.instructions"),
        (JOB + "  q_probability: {type: boolean, instructions: x}", "'q_probability', and so does `questions.q`"),
        (JOB + "  jev_status: {type: boolean, instructions: x}", "'jev_status', and so does the run"),
        (JOB + "  id: {type: boolean, instructions: x}", "collide with the input's 'id'"),
        (JOB + f"  b: {{type: boolean, instructions: {'word ' * 40_000}}}", "leaves no room for a row"),
        (JOB + "  s: {type: score, instructions: x, criteria: [a, a]}", "listed twice"),
        (JOB + "  c: {type: choice, instructions: x, criteria: [a: b, c: d]}", "without a dash"),
        (JOB + "  b: {type: boolean, instructions: {x: !!bool maybe}}", "not valid YAML"),
        (JOB + "packing: {rows: 32}", "`packing.layout` is missing"),
        (JOB + "store: s3://bucket/store", "`store` must be a folder"),
        (JOB.replace("out.parquet", "out.xyz"), "out.xyz"),
        (JOB + "budget:", "`budget` should be"),
        (JOB + "budget: {run_usd: -1}", "`budget.run_usd`"),
        (JOB + "budget: {run_usd: }", "`budget.run_usd` is empty"),
        (JOB + "budget: {run_usd: .nan}", "`budget.run_usd`"),
        (JOB.replace("typesafe", "bazaarlink") + "budget: {day_usd: 1}", "usd_per_million_input_tokens"),
        (JOB.replace("typesafe", "local") + "packing: shared", "`packing` does not apply"),
        (JOB + "gold: {q: text}", "also in `state`"),
        (JOB + "\tname: x", "line 7: not valid YAML"),
        (JOB.replace("state: ", "state:\u00a0"), "line 2: a no-break space"),
        ("", "not a job file"),
        (JOB + "#" * (1 << 20), "too large"),
        (JOB + "name: " + "[" * 100_000, "nested more than 40"),
        (JOB + "name: &a [*a]", "nested more than 40"),
        (JOB + "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)), "aliases"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_wrong_job_names_the_key_and_the_mend(plan, text, words):
    with pytest.raises(pipeline.JobError, match=words):
        plan(text)


def test_options_and_levels_stay_as_typed(plan):
    asked = plan(
        JOB
        + "  c: {type: choice, instructions: x, criteria: {yes: null, no: NO, true: 1.50, 1.10: on, null: 007}}\n"
        + "  s: {type: score, instructions: x, criteria: [1, 1.10, 2027-01-02, false]}\n"
    ).example_request["questions"]
    assert list(asked["c"]["criteria"].items()) == [
        ("yes", None), ("no", "NO"), ("true", "1.50"), ("1.10", "on"), ("null", "007")
    ]  # fmt: skip
    assert asked["s"]["criteria"] == ["1", "1.10", "2027-01-02", "false"]


def test_structured_instructions_keep_their_json_types_and_our_keys_are_not_sent(plan):
    question = '{type: NOUL, threshold: 0.9, instructions: {ask: "\\ud83d\\ude00", max: 3, on: [true, no]}, '
    asked = plan(JOB + f"  b: {question}criteria: {{True: [a, 1]}}}}").example_request["questions"]["b"]
    assert asked == {
        "type": "noul",
        "instructions": {"ask": "😀", "max": 3, "on": [True, "no"]},
        "criteria": {"true": ["a", 1]},
    }


def test_a_bom_windows_line_ends_and_merged_keys_read_as_usual(plan):
    text = JOB.replace("q: {", "q: &q {") + "  r: {<<: *q, instructions: Is it rude}\n"
    asked = plan("\ufeff" + text.replace("\n", "\r\n")).example_request["questions"]
    assert asked["r"] == {"type": "noul", "instructions": "Is it rude"}


def test_paths_start_at_the_job_file_and_overrides_at_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs" / "a.yaml").write_text(JOB)
    monkeypatch.chdir(tmp_path)
    job = load_job("jobs/a.yaml", output="here/")
    assert (job.name, job.input.path, job.output.path) == ("a", str(tmp_path / "jobs/rows.csv"), f"{tmp_path}/here/")


def test_another_provider_inherits_neither_the_url_nor_the_key(project):
    job = load_job(project.use("typesafe", api_key_env="MY_KEY", model="jev-1.13.0").job, provider="OpenRouter")
    assert job.provider.model_dump(exclude_defaults=True) == {"name": "openrouter"}


@pytest.mark.parametrize("setting", [{"options": {"provider": {"zdr": True}}}, {"headers": {"X-Retain": "never"}}])
def test_another_provider_is_refused_rather_than_drop_a_privacy_setting(project, setting):
    project.rows(["hello"]).use("openrouter", **setting)
    assert pipeline.plan(project.job, provider="OpenRouter").requests == 1
    with pytest.raises(pipeline.JobError, match=f"`provider.{next(iter(setting))}`"):
        pipeline.plan(project.job, provider="typesafe")


def test_options_keep_their_json_types_and_headers_stay_text(tmp_path):
    provider = "{name: openrouter, options: {provider: {zdr: true}, n: 2, id: '3'}, headers: {X-On: true, X-Id: 007}}"
    (tmp_path / "job.yaml").write_text(JOB.replace("typesafe", provider))
    settings = load_job(tmp_path / "job.yaml").provider
    assert settings.options == {"provider": {"zdr": True}, "n": 2, "id": "3"}
    assert [value.get_secret_value() for value in settings.headers.values()] == ["true", "007"]


@pytest.mark.parametrize(
    "text",
    [
        *(
            JOB.replace("typesafe", provider)
            for provider in [
                "{name: typesafe, headers: 'X-Key: hunter2'}",
                "{name: typesafe, headers: [X-Key: hunter2]}",
                "{name: typesafe, headers: {X-Key: [hunter2]}}",
                "{name: typesafe, headers: {X-Key:hunter2}}",
                "{name: typesafe, headers: {X-Key hunter2}}",
                "{name: typesafe, headers: {'X-Key: hunter2': a}}",
                "{name: typesafe, headers: {X-Key: *hunter2}}",
                "{name: typesafe, headers: {X-Key: !hunter2!a b}}",
                "{name: typesafe, headers: {X-Key: 'hunter2${'}}",
                '{name: typesafe, headers: {X-Key: "hunter2\\nmore"}}',
                "{name: typesafe, headers: {Authorization: hunter2}}",
                "{name: typesafe, header: {X-Key: hunter2}}",
                "[{headers: {X-Key: hunter2}}]",
                "{headers: {X-Key: hunter2}}",
            ]
        ),
        JOB + "store: ['postgresql://a:hunter2@127.0.0.1:1/db']",
        JOB + "store: {postgresql://a:hunter2@127.0.0.1:1/db}",
        JOB + "store: postgresql://a:hunter2@127.0.0.1:1/${UNSET}",
        JOB + "store:postgresql://a:hunter2@127.0.0.1:1/db: x",
        JOB + "limits: postgresql://a:hunter2@127.0.0.1:1/db",
    ],
    ids=lambda text: text.replace(JOB, "")[25:85],
)
def test_no_error_quotes_a_header_or_a_password(plan, text):
    with pytest.raises(pipeline.JobError) as caught:
        plan(text)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
