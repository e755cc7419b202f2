"""The pacer against model services, in virtual time."""

import pytest

import pipeline
from tests.engine.limits.limited_service import Bucket, FixedWindow, SlidingWindow, drive
from tests.harness import texts


def varied(rng, now):
    return 300 + int(rng.expovariate(1 / 400))


def growing(rng, now):
    return 300 + int(15 * now)


@pytest.mark.parametrize(
    ("rate", "options"),
    [
        (80, {}),
        (250, {}),
        (250, {"slow": 0.01}),
        (250, {"tokens": varied}),
        (250, {"tokens": growing}),
        (100_000, {"tokens": varied, "counts_tokens": True}),
        (100_000, {"tokens": growing, "counts_tokens": True}),
    ],
)
def test_a_hidden_limit_is_found_and_used(rate, options):
    traffic = drive(120, rate, **options)
    assert traffic.used(rate, 0, 30) >= 0.95 and traffic.refused_share(30) <= 0.02
    assert traffic.used(rate, 0, 120) >= 0.97 and traffic.refused_share() <= 0.01


@pytest.mark.parametrize("limiter", [lambda: Bucket(0.1), lambda: Bucket(6), SlidingWindow, FixedWindow])
@pytest.mark.parametrize("refusal_s", [0.002, 0.2])
def test_other_ways_of_counting_are_followed_too(limiter, refusal_s):
    traffic = drive(120, 120, limiter=limiter(), refusal_s=refusal_s)
    assert traffic.used(120, 0, 120) >= 0.95 and traffic.refused_share() <= 0.025


@pytest.mark.parametrize("moment", [20, 22, 25, 27])
def test_a_limit_that_halves_and_doubles_is_followed_within_fifteen_seconds(moment):
    traffic = drive(3 * moment + 15, lambda now: 125 if moment < now < 3 * moment else 250)
    assert traffic.used(125, moment + 12, moment + 15) >= 0.9
    assert traffic.used(250, 3 * moment + 12, 3 * moment + 15) >= 0.9
    assert traffic.refused_share() <= 0.02


def test_configured_limits_are_used_and_never_passed_even_when_estimates_are_low():
    requests = drive(30, 250, limits={"requests_per_minute": 15_000})
    tokens = drive(30, 1e5, limits={"tokens_per_second": 1e5}, counts_tokens=True, tokens=varied, billed_per_token=1.3)
    assert requests.refusals == tokens.refusals == []
    assert min(requests.used(250, 0, 30), tokens.used(1e5, 0, 30)) >= 0.97


@pytest.mark.parametrize("stray", [0.01, 0.1, 0.3])
def test_refusals_that_do_not_depend_on_the_rate_do_not_bring_the_run_to_a_halt(stray):
    assert drive(60, 1e9, stray=stray, limits={"concurrency": 50}).used(250 * (1 - stray), 0, 60) >= 0.5


def test_a_five_minute_storm_is_waited_out_and_fifteen_minutes_are_not(virtual):
    clock, refusal = virtual.sim.clock, (429, {"retry-after": 1}, {})
    virtual.sim.configure(script=lambda _: refusal if clock.now() < 300 else None)
    assert virtual.rows(texts(50)).run().ok == 50
    virtual.sim.configure(script=lambda _: refusal)
    virtual.sim.reset()
    started = clock.now()
    with pytest.raises(pipeline.RunStopped, match="900 s") as caught:
        virtual.run(refresh=True)
    assert clock.now() - started > 900 and virtual.sim.calls < 500 and caught.value.summary.failed == 0


def test_a_whole_run_uses_a_hidden_limit(virtual):
    virtual.sim.configure(requests_per_second=80, log=False)
    summary = virtual.rows(texts(2400)).run()
    assert 2400 / summary.seconds >= 0.93 * 80 and virtual.sim.refused <= 0.02 * 2400


def test_over_sockets_the_summary_names_what_bound_the_run(project):
    project.sim.configure(requests_per_second=40, latency_s=0.02)  # a limit that even a starved machine reaches
    assert project.rows(texts(200)).run().bound_by == "429"
    project.sim.reset()
    summary = project.rows(texts(60)).set(limits={"requests_per_minute": 2400}).run(refresh=True)
    assert (summary.bound_by, project.sim.refused) == ("requests_per_minute", 0)
    project.sim.reset()
    project.sim.configure(requests_per_second=None)
    summary = project.rows(texts(100)).set(limits={"concurrency": 2}).run(refresh=True)
    assert (summary.bound_by, project.sim.max_in_flight) == ("concurrency", 2)
    project.sim.configure(latency_s=0.5)
    assert project.rows(texts(3)).set(limits={}).run(refresh=True).bound_by == "latency"
