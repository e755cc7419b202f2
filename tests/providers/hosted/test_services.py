"""What each service needs beyond the common dialect: caps, prices, options, headers and secrets."""

import json
from urllib.parse import quote

import pytest

import pipeline
from pipeline.job.loading import load_job
from pipeline.providers.registry import build_provider
from tests.harness import QUESTIONS, texts

LONG_CONTEXT = {"TypeSafe-Danger-Zone-Long-Context": True}


def written(project):
    """Every byte in the project's store and output."""
    files = [file for file in project.folder.rglob("*") if file.is_file() and file != project.job]
    return b"".join(file.read_bytes() for file in files)


@pytest.mark.parametrize(
    ("message", "metadata"),
    [
        ("Guardrail budget reached", {"limit_source": "openrouter_guardrail_budget"}),
        ("Blocked by a guardrail", {"limit_source": "openrouter_workspace_budget"}),
        ("Forbidden", {"limit_source": "openrouter_key_limit"}),
        ("Key limit exceeded (total limit)", {}),
    ],
)
def test_a_spent_cap_stops_the_run_as_no_credit(project, message, metadata):
    refusal = (403, {}, {"error": {"code": 403, "message": message, "metadata": metadata}})
    project.sim.configure(script=lambda _: refusal if project.sim.calls > 10 else None)
    with pytest.raises(pipeline.RunStopped, match="no credit"):
        project.rows(texts(20)).use("openrouter").set(max_failed_share=1).run()
    assert not project.output.exists()


@pytest.mark.parametrize(
    ("usage", "cost_usd"),
    [
        ({"cost": 0.000001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.00002}}, 0.000021),
        ({"cost": 0.00002, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.00002}}, 0.00002),
        ({"cost": 0, "is_byok": True}, 400 * 0.042e-6),
    ],
)
def test_with_the_users_own_provider_key_the_upstream_cost_counts(project, usage, cost_usd):
    project.sim.configure(script=lambda _: {"edit": lambda reply: reply["usage"].update(usage, input_tokens=400)})
    assert project.rows(texts(1)).use("openrouter").run().cost_usd == pytest.approx(cost_usd)


def test_another_models_price_is_unknown_until_it_is_set_or_reported(project):
    project.sim.configure(reported_cost_factor=6)
    project.rows(texts(3)).use("openrouter", model="example/decider")
    assert pipeline.plan(project.job).cost_usd is None
    for settings in (
        {"model": "example/decider", "usd_per_million_input_tokens": 1},
        {"model": "~typesafe/jev-latest"},
    ):
        assert pipeline.plan(project.use("openrouter", **settings).job).cost_usd > 0
    assert project.use("openrouter", model="example/decider").run().cost_usd == pytest.approx(project.sim.bill.cost_usd)


@pytest.mark.parametrize(
    ("dialect", "settings", "tokens"),
    [
        ("typesafe", {}, 64_000),
        ("typesafe", {"model": "typesafe-ai/jev-1.14.0"}, 64_000),
        ("typesafe", {"headers": LONG_CONTEXT}, 262_144),
        ("typesafe", {"model": "jev-compatible"}, None),
        ("openrouter", {"model": "typesafe/jev-1.14-20261014"}, 262_144),
        ("openrouter", {"model": "example/decider"}, None),
        ("bazaarlink", {}, 32_000),
    ],
)
def test_only_jevs_token_limit_is_known(project, dialect, settings, tokens):
    assert build_provider(load_job(project.use(dialect, **settings).job)).max_request_tokens == tokens


@pytest.mark.parametrize("packing", ["none", "isolated"])
def test_options_and_headers_are_sent_and_are_no_part_of_an_answers_key(project, packing):
    project.rows(texts(3000 if packing == "isolated" else 3)).set(packing=packing)
    project.use("openrouter", options={"provider": {"zdr": True}}, headers={"X-Team-Pass": "open-sesame"}).run()
    assert all(call.body["provider"] == {"zdr": True} for call in project.sim.log)
    assert {call.headers["x-team-pass"] for call in project.sim.log} == {"open-sesame"}
    assert any(call.body["state"] == "" for call in project.sim.log) == (packing == "isolated")
    assert b"open-sesame" not in written(project)
    assert project.use("openrouter").run().requests == 0


def test_the_long_context_header_lets_a_long_state_through(project):
    project.rows(["1" * 130_000, "short"])
    assert project.run().failures == {"too_long": 1}
    assert project.use("typesafe", headers=LONG_CONTEXT).run().ok == 2


@pytest.mark.parametrize(
    "settings",
    [
        *[{"options": {field: "x"}} for field in ("model", "State", "questions")],
        *[{"headers": {name: "open-sesame"}} for name in ("authorization", "Host", "two words")],
        *[{"headers": {"x-pass": value}} for value in ("open-sesame\r\nHost: b", "open-sesamé", ["open-sesame"], None)],
        {"headers": {"x-pass": "open-sesame", "X-Pass": "open-sesame"}},
        {"headers": "x-pass: open-sesame"},
    ],
)
def test_options_and_headers_cannot_replace_the_jobs_own(project, settings):
    with pytest.raises(pipeline.JobError, match=f"provider.{next(iter(settings))}") as caught:
        project.rows(texts(1)).use("openrouter", **settings).run()
    assert "sesam" not in str(caught.value)


@pytest.mark.parametrize(
    "spell",
    [
        str,
        quote,
        lambda text: quote(text, safe=""),
        lambda text: text.replace("/", "\\/"),
        lambda text: "!" * 185 + text,
    ],
)
def test_an_echoed_key_or_header_is_hidden_however_it_is_escaped(project, monkeypatch, spell):
    monkeypatch.setenv("TYPESAFE_API_KEY", "sesame/key+1")
    message = json.dumps({"detail": f"{spell('sesame/key+1')} {spell('sesame header/2')}"}).replace("/", "\\/")
    project.sim.configure(script=lambda _: (401, {}, message.encode()))
    with pytest.raises(pipeline.RunStopped, match="<key>") as caught:
        project.rows(texts(1)).use("typesafe", headers={"x-pass": "sesame header/2"}).run()
    assert "sesa" not in str(caught.value) and b"sesame" not in written(project)


def test_a_key_is_hidden_in_every_field_of_a_success(project, monkeypatch):
    key = "sesame/key"
    monkeypatch.setenv("BAZAARLINK_API_KEY", key)

    def echo(reply):
        reply.update(model=f"jev {key}", id=f"for {key}", warnings=[{"message": f"{key} expires soon"}])

    def spoil(reply):
        reply["answers"]["team"]["type"] = key

    project.sim.configure(key=key, script=lambda call: {"edit": spoil if call.body["state"] == "odd" else echo})
    summary = project.rows(["odd", "fine"]).use("bazaarlink").run()
    assert (project.column("jev_model")[1], project.column("jev_request_id")[1]) == ("jev <key>", "for <key>")
    assert "sesame" not in f"{summary!r} {project.labeled()}" and b"sesame" not in written(project)


@pytest.mark.parametrize("key", ["x", "1", "jev"])
def test_a_tiny_key_changes_neither_an_errors_class_nor_the_models_name(project, monkeypatch, key):
    monkeypatch.setenv("TYPESAFE_API_KEY", key)
    project.sim.configure(key=key)
    summary = project.rows(["1" * 40_000, "short"]).run()
    assert (summary.failures, summary.models) == ({"too_long": 1}, {"jev-1.14.0": 1})


def test_an_empty_description_is_sent_as_null_and_keeps_its_released_key(project):
    team = {"type": "choice", "instructions": "Which team?", "criteria": {"billing": "", "sales": "Quotes"}}
    project.rows(texts(1)).set(questions={"team": team}).run()
    assert project.sim.log[0].body["questions"]["team"]["criteria"] == {"billing": None, "sales": "Quotes"}
    assert build_provider(load_job(project.job)).answer_key("team") == "42bbf1d1f9bc30c67f4bdd6bc0ab7cad"


@pytest.mark.parametrize("layout", ["isolated", "shared"])
def test_packed_instructions_still_find_their_own_keys(project, layout):
    urgent = QUESTIONS["urgent"] | {
        "instructions": {"task": "Is it urgent by `policy.rule`?", "policy": {"rule": "Now"}}
    }
    project.rows(texts(3000)).set(questions={"urgent": urgent}, packing=layout).run()
    assert project.assert_right() == 3000
    assert project.column("jev_packing").count(layout) > 1500


def test_reused_models_are_filled_in_from_the_jobs_own_provider(project):
    reuse = ["jev-1.13.0", {"model": "old", "url": "http://127.0.0.1:1/"}, {"name": "OpenRouter"}]
    given = load_job(project.use("typesafe", reuse=reuse).job).provider.reuse
    assert [(each.name, each.model, each.url) for each in given] == [
        ("typesafe", "jev-1.13.0", project.sim.url()),
        ("typesafe", "old", "http://127.0.0.1:1/"),
        ("openrouter", None, None),
    ]


def test_bazaarlinks_warnings_are_counted_in_the_summary(project):
    warnings = ["State was truncated", {"type": "unsupported", "feature": "criteria"}]
    project.sim.configure(script=lambda _: {"edit": lambda reply: reply.update(warnings=warnings)})
    summary = project.rows(texts(3)).use("bazaarlink").run()
    assert summary.service_warnings == {"State was truncated": 3, "unsupported: criteria": 3}


@pytest.mark.parametrize("settings", [{"options": {"provider": {"zdr": True}}}, {"headers": {"x-pass": "sesame"}}])
def test_another_provider_may_not_drop_options_or_headers(project, settings):
    project.rows(texts(1)).use("openrouter", **settings)
    assert load_job(project.job, provider="openrouter").provider == load_job(project.job).provider
    with pytest.raises(pipeline.JobError, match=f"provider.{next(iter(settings))}"):
        load_job(project.job, provider="local")


def test_a_400_that_is_not_recognised_fails_its_row_in_the_servers_words(project):
    refusal = (400, {}, {"error": "prompt 0 has 9000 tokens; expected 1–8192 (input is never truncated)"})
    project.sim.configure(script=lambda call: refusal if call.body["state"] == "long" else None)
    assert project.rows(["long", *texts(2)]).run().ok == 2
    assert "prompt 0 has 9000 tokens" in project.column("jev_error")[0]
