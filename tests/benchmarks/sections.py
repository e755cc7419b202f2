"""What is measured, and each measure's target. Times in the docstrings are for one repeat at full size."""

from statistics import median

import pyarrow.parquet as pq

from . import workload
from .contenders import COMMAND, OUTPUT, ClientAlone, Jevpipe, Ours, jevaro, ultralightspeed
from .harness import POLL_S, show, speedup, target, time_process

REQUEST_LIMIT = {"requests_per_second": 250}
TOKEN_LIMIT = {"tokens_per_second": 100_000}
PUBLISHED_LIMITS = {"requests_per_second": 80, "tokens_per_second": 100_000}
# Each limit, and the rows a second that it allows.
LIMITS = ((REQUEST_LIMIT, 250), (TOKEN_LIMIT, 260))
PACKED_JEVARO = jevaro(rows_per_call=256, concurrency=16)  # more calls in flight only slow it down
# One minus the agreement with unpacked answers that others recorded on the live service.
RECORDED_DISAGREEMENT = {
    "isolated": {"choice": 0.016, "score": 0.027, "boolean": 0.007},
    "shared": {"choice": 0.048, "score": 0.058, "boolean": 0.055},
}


def describe(limits):
    return " and ".join(f"{rate:,} {name.removesuffix('_per_second')}/s" for name, rate in limits.items())


def _told(limits, name="jev-pipeline", **job):
    """Us with the service's limits written in the job."""
    ceilings = dict(limits)
    if "requests_per_second" in ceilings:
        ceilings["requests_per_minute"] = ceilings.pop("requests_per_second") * 60
    return Ours(f"{name}, configured", job | {"limits": ceilings})


def both_ways(limits, name="jev-pipeline", **job):
    return [_told(limits, name, **job), Ours(f"{name}, hidden", job)]


def startup(bench):
    """--help, and a job of ten rows (10 s)"""
    bench.begin("Start-up: 10 rows, 200 ms latency", latency_s=0.2)
    source = bench.write_input(10)
    job = show("jev-pipeline", [bench.run(Ours(), source) for _ in range(5 * bench.repeats)])
    help_s = median(next(time_process([COMMAND, "--help"], bench.scratch)) for _ in range(5 * bench.repeats))
    target("--help", help_s, "{:.2f} s", most=0.2)
    target("ten rows", job.seconds, "{:.2f} s", most=1)


def speed(bench):
    """one row a request with no rate limit, against the fastest peer (40 s)"""
    rows = bench.scaled(200_000)
    bench.begin(f"Speed: {rows:,} rows, no limit, 20 ms latency")
    ours, fastest, floor = bench.compare(bench.write_input(rows), Ours(), Jevpipe(), ClientAlone())
    speedup("against jevpipe", ours, fastest, 1)
    speedup("against the HTTP client alone", ours, floor, 1)
    target("CPU a row", ours.cpu_us_per_row, "{:.1f} µs", most=55)
    _check_simulator_is_idle_enough(ours, fastest)


def _check_simulator_is_idle_enough(*runs):
    """It has one thread, so near a whole core it would be what is measured."""
    target("the simulator's CPU, of a core", max(run.simulator_share for run in runs if run), "{:.0%}", most=0.8)


def python_peers(bench):
    """the same, against the fastest peers in Python (40 s)"""
    rows = bench.scaled(30_000)
    bench.begin(f"Python peers: {rows:,} rows, no limit, 20 ms latency")
    ours, fastest, proxy = bench.compare(bench.write_input(rows), Ours(), ultralightspeed(), jevaro(concurrency=64))
    speedup("against jev-ultralightspeed", ours, fastest, 2)
    speedup("against jevaro", ours, proxy, 4)


def _hidden(bench, seconds, least_used, most_refused):
    for limit, rows_per_s in LIMITS:
        rows = bench.scaled(seconds * rows_per_s)
        bench.begin(f"Hidden limit of {describe(limit)}: {rows:,} rows, 200 ms latency", latency_s=0.2, **limit)
        ours, *_ = bench.compare(bench.write_input(rows), Ours(), jevaro())
        target("limit used", ours.limit_share, "{:.1%}", least=least_used)
        target("calls refused", ours.refused_share, "{:.1%}", most=most_refused)


def hidden(bench):
    """a request limit and a token limit that the job does not know, for 30 s (2 min)"""
    _hidden(bench, 30, 0.95, 0.02)


def hidden_long(bench):
    """the same for two minutes (8 min)"""
    _hidden(bench, 120, 0.97, 0.01)


def configured(bench):
    """the same limits, written in the job (2 min)"""
    for limit, rows_per_s in LIMITS:
        rows = bench.scaled(30 * rows_per_s)
        bench.begin(f"Configured limit of {describe(limit)}: {rows:,} rows, 200 ms latency", latency_s=0.2, **limit)
        peers = [ultralightspeed(**limit)] if limit is REQUEST_LIMIT else []  # no peer takes a token limit
        ours, *_ = bench.compare(bench.write_input(rows), _told(limit), *peers)
        target("limit used", ours.limit_share, "{:.1%}", least=0.97)
        target("calls refused", ours.refused_share, "{:.2%}", most=0)


class _Shifts:
    """Halves the request limit and then doubles it, and times how long the rate stays under 90% of the new limit."""

    WINDOW_S = 3

    def __init__(self, service, phase_s):
        self.service, self.phase_s = service, phase_s
        self.samples = [[], [], []]  # (time, requests served) in each phase
        self.rates = [250, 125, 250]

    def poll(self):
        counters = self.service.control()
        phase = int((counters["time"] - (counters["first_call_time"] or counters["time"])) / self.phase_s)
        if phase < len(self.samples):
            if not self.samples[phase]:
                self.service.control(requests_per_second=self.rates[phase])
            self.samples[phase].append((counters["time"], counters["requests"]))

    def recovery_s(self, phase):
        """From the change to the start of the first window after which no window falls short."""
        samples, recovered = self.samples[phase], 0
        for start, served in samples:
            end, later = next((each for each in samples if each[0] >= start + self.WINDOW_S), (None, None))
            if end is None:
                break
            if (later - served) / (end - start) < 0.9 * self.rates[phase]:
                recovered = start + POLL_S - samples[0][0]
        return recovered if recovered < self.phase_s - self.WINDOW_S - POLL_S else float("inf")


def shift(bench):
    """the limit halves, then doubles (3 min)"""
    phase_s = 25 * bench.scale
    bench.begin(f"250, 125, then 250 requests/s, for {phase_s:g} s each", latency_s=0.2)
    source = bench.write_input(int(phase_s * 625) + 500)
    for contender in both_ways(REQUEST_LIMIT):
        trials = [_Shifts(bench.service, phase_s) for _ in range(bench.repeats)]
        show(contender.name, [bench.run(contender, source, poll=trial.poll) for trial in trials])
        for phase, change in ((1, "halving"), (2, "doubling")):
            recovery_s = median(trial.recovery_s(phase) for trial in trials)
            target(f"back above 90% after {change}", recovery_s, "{:.1f} s", most=15)


def tail(bench):
    """1% of calls take 3.5 s (4 min)"""
    rows = bench.scaled(15_000)
    source, contenders = bench.write_input(rows), both_ways(REQUEST_LIMIT)
    bench.begin(f"Undisturbed: {rows:,} rows, 250 requests/s, 200 ms latency", latency_s=0.2, **REQUEST_LIMIT)
    calm = bench.compare(source, *contenders)
    bench.begin("The same, but 1% of calls take 3.5 s", latency_s=0.2, slow_share=0.01, slow_s=3.5, **REQUEST_LIMIT)
    for contender, slowed, undisturbed in zip(contenders, bench.compare(source, *contenders), calm, strict=True):
        speedup(f"{contender.name}, against undisturbed", slowed, undisturbed, 0.9)


def rerun(bench):
    """a million stored rows, unchanged and with 1% changed (6 min, then 1 min a repeat)"""
    rows = bench.scaled(1_000_000)
    bench.begin(f"Rerun: {rows:,} rows, no limit, 20 ms latency")
    source, folder = bench.write_input(rows), bench.folder()
    first = show("first run", [bench.run(Ours(), source, folder)])
    again = show("rerun", [bench.run(Ours(), source, folder) for _ in range(bench.repeats)])
    editions = (bench.write_input(rows, workload.edited(edition)) for edition in range(bench.repeats))
    show("1% changed", [bench.run(Ours(), edition, folder) for edition in editions])
    speedup("rerun against first run", again, first, 15)
    target("calls in a rerun", again.calls, "{:,.0f}", most=0)


def changed(bench):
    """1% of rows changed, against the fastest peer with a cache (3 min, then 20 s a repeat)"""
    rows = bench.scaled(200_000)
    bench.begin(f"1% of {rows:,} stored rows changed: no limit, 20 ms latency")
    # jev-table and jev-col also keep a cache, and both were slower at this.
    entrants = [(each, bench.folder(), []) for each in bench.entrants([Ours(), ultralightspeed()])]
    source = bench.write_input(rows)
    for contender, folder, _ in entrants:
        bench.run(contender, source, folder)
    for edition in range(bench.repeats):
        source = bench.write_input(rows, workload.edited(edition))
        for contender, folder, runs in entrants:
            runs.append(bench.run(contender, source, folder))
    ours, *peers = [show(contender.name, runs) for contender, _, runs in entrants]
    for peer in peers:
        speedup("against jev-ultralightspeed", ours, peer, 10)


def memory(bench):
    """peak memory at two sizes, also with 20 kB rows and with 77 options (4 min)"""
    for title, rows, text, questions in (
        ("short rows", 30_000, workload.message, workload.QUESTIONS),
        ("20 kB rows", 3_000, workload.long_message, workload.QUESTIONS),
        ("77 options", 15_000, workload.message, workload.WIDE_QUESTIONS),
    ):
        bench.begin(f"Memory: {title}, no limit, 20 ms latency")
        small, large = (
            bench.compare(bench.write_input(count, text), Ours(f"{count:,} rows"), questions=questions)[0]
            for count in (bench.scaled(rows), bench.scaled(rows * 10))
        )
        target("peak", max(small.peak_mb, large.peak_mb), "{:.0f} MB", most=400)
        target("growth for ten times the rows", large.peak_mb - small.peak_mb, "{:.0f} MB", most=100)


def store(bench):
    """first runs and reruns once the store holds ten million answers (10 min)"""
    rows, stored, total = bench.scaled(30_000), bench.scaled(300_000), bench.scaled(3_340_000)
    bench.begin(f"Store: first runs of {rows:,} rows, reruns of {stored:,}, no limit, 20 ms latency")
    filler, small, large = Ours(job={"packing": "shared"}), bench.folder(), bench.folder()
    source = bench.write_input(stored)
    bench.run(filler, source, small)
    show(f"filling with {total * 3:,} answers", [bench.run(filler, bench.write_input(total), large)])
    runs = {}
    for repeat in range(bench.repeats):
        unseen = bench.write_input(rows, first=total + repeat * rows)
        for name, contender, rows_file, folder in (
            ("first run, empty store", Ours(), unseen, None),
            ("first run, full store", Ours(), unseen, large),
            ("rerun, only its own answers", filler, source, small),
            ("rerun, full store", filler, source, large),
        ):
            runs.setdefault(name, []).append(bench.run(contender, rows_file, folder))
    first, first_full, again, again_full = (show(name, figures) for name, figures in runs.items())
    speedup("first run, full against empty", first_full, first, 0.9)
    speedup("rerun, full against small", again_full, again, 0.9)


def _packed_under_limits(bench, layout, *peers):
    rows = bench.scaled(30_000)
    title = f"Packed, {layout}: {rows:,} rows, {describe(PUBLISHED_LIMITS)}, 200 ms latency"
    bench.begin(title, latency_s=0.2, **PUBLISHED_LIMITS)
    contenders = both_ways(PUBLISHED_LIMITS, packing=layout)
    told, untold, *others = bench.compare(bench.write_input(rows), *contenders, *peers)
    return {"configured": told, "hidden": untold}, *others


def isolated(bench):
    """isolated packing under the last published limits (4 min)"""
    ours, proxy = _packed_under_limits(bench, "isolated", PACKED_JEVARO)
    for way, figures in ours.items():
        target(f"{way}: limit used", figures.limit_share, "{:.1%}", least=0.95)
        target(f"{way}: calls refused", figures.refused_share, "{:.1%}", most=0.02)
        speedup(f"{way}: against jevaro", figures, proxy, 0.95)


def shared(bench):
    """shared packing under the same limits (4.5 min)"""
    peers = ultralightspeed(pack=96, **TOKEN_LIMIT), PACKED_JEVARO
    ours, keyed, proxy = _packed_under_limits(bench, "shared", *peers)
    for way, figures in ours.items():
        target(f"{way}: tokens a row", figures.tokens_per_row, "{:.0f}", most=165)
        speedup(f"{way}: against jev-ultralightspeed", figures, keyed, 1.7)
        speedup(f"{way}: against jevaro", figures, proxy, 1.4)


def packed_speed(bench):
    """packed rows a second with no rate limit (30 s)"""
    rows = bench.scaled(200_000)
    bench.begin(f"Packed: {rows:,} rows, no limit, 20 ms latency")
    layouts = [Ours(f"jev-pipeline, {layout}", {"packing": layout}) for layout in ("isolated", "shared")]
    ours, _, proxy = bench.compare(bench.write_input(rows), *layouts, PACKED_JEVARO)
    speedup("isolated against jevaro", ours, proxy, 3)
    _check_simulator_is_idle_enough(ours, proxy)


def fell_back(output, layout):
    """Whether most of the last twentieth of the rows was not answered in packs."""
    layouts = pq.read_table(output, columns=["jev_packing"])["jev_packing"].to_pylist()
    last = layouts[-len(layouts) // 20 :]
    return last.count(layout) < len(last) / 2


def audit(bench):
    """packing with a blocked row, with wrong answers, and at the recorded agreement over 20 seeds (4 min)"""
    rows = bench.scaled(30_000)
    source = bench.write_input(rows)
    blocked = bench.write_input(rows, lambda number: workload.message(number) + " /etc/passwd" * (number == rows // 2))
    for layout, disagreement in RECORDED_DISAGREEMENT.items():
        ours = Ours(job={"packing": layout})
        bench.begin(f"Audit, {layout}: {rows:,} rows, no limit, 20 ms latency")
        show("one blocked row fails alone", [bench.run(ours, blocked, wrong_rows=1, exit_code=3)])
        bench.settings["packed_disagreement"] = 0.3
        show("30% wrong, none in the output", [bench.run(ours, source)])
        runs, fallbacks = [], 0
        for seed in range(20 * bench.repeats):
            bench.settings |= {"packed_disagreement": disagreement, "seed": seed}
            runs.append(bench.run(ours, source, folder := bench.folder(), wrong_rows=None))
            fallbacks += fell_back(folder / OUTPUT, layout)
        show("at the recorded agreement", runs)
        target(f"fell back, of {len(runs)} seeds", fallbacks / len(runs), "{:.0%}", most=0.05)


SECTIONS = {
    section.__name__.replace("_", "-"): section
    for group in (
        (startup, speed, python_peers, hidden, hidden_long, configured, shift, tail),
        (rerun, changed, memory, store),
        (isolated, shared, packed_speed, audit),
    )
    for section in group
}
