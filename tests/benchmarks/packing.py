"""`packing: auto` against one row a request, with the simulator answering as Jevaro's study found."""

from concurrent.futures import ThreadPoolExecutor
from statistics import mean

import pyarrow.parquet as pq

from .contenders import OUTPUT, Jevpipe
from .harness import serve, show, target
from .sections import PUBLISHED_LIMITS, both_ways, describe, fell_back

LABEL_COLUMNS = {"urgent": "urgent", "team": "team", "frustration": "frustration_level"}
MIN_AGREEMENT = 0.99
SEEDS = 20
LIMIT_FACTOR = 200  # the seeds run under limits this many times as high, in the same ratio, to take minutes


def auto(bench):
    """packing: auto under the last published limits: rate and tokens (2 min)"""
    # One row a request holds to the request limit from its first second, so a tenth of the rows shows its rate.
    rows, unpacked_rows = bench.scaled(30_000), bench.scaled(3_000)
    title = f"Auto: {rows:,} rows ({unpacked_rows:,} unpacked), {describe(PUBLISHED_LIMITS)}, 200 ms latency"
    bench.begin(title, latency_s=0.2, mode="published", **PUBLISHED_LIMITS)
    unpacked = bench.entrants([*both_ways(PUBLISHED_LIMITS, "unpacked"), Jevpipe(concurrency=16)])
    packed = both_ways(PUBLISHED_LIMITS, "auto", packing="auto")
    sources = [bench.write_input(unpacked_rows)] * len(unpacked) + [bench.write_input(rows)] * len(packed)

    def measure(contender, source):
        with serve() as service:
            return [bench.on(service).run(contender, source, wrong_rows=None) for _ in range(bench.repeats)]

    contenders = unpacked + packed
    with ThreadPoolExecutor(len(contenders)) as pool:  # they mostly wait, each for a simulator of its own
        runs = pool.map(measure, contenders, sources)
        figures = {contender.name: show(contender.name, each) for contender, each in zip(contenders, runs, strict=True)}
    baselines = [figures[contender.name] for contender in unpacked]
    # Start-up weighs more on the shorter runs, so they are credited with no less than the whole limit.
    unpacked_rows_per_s = max(PUBLISHED_LIMITS["requests_per_second"], *(each.rows_per_s for each in baselines))
    for contender in packed:
        ours = figures[contender.name]
        gain = ours.rows_per_s / unpacked_rows_per_s
        target(f"{contender.name}: against {unpacked_rows_per_s:.0f} rows/s unpacked", gain, "{:.2f}x", least=3)
        share = ours.tokens_per_row / baselines[0].tokens_per_row
        target(f"{contender.name}: tokens a row, of unpacked", share, "{:.1%}", most=0.9)


class _Labeled:
    """One run's labels."""

    def __init__(self, bench, contender, source, **settings):
        bench.settings |= settings
        folder = bench.folder()
        self.figures = bench.run(contender, source, folder, wrong_rows=None)
        self.labels = pq.read_table(folder / OUTPUT, columns=list(LABEL_COLUMNS.values())).to_pandas()
        self.fell_back = "packing" in contender.job and fell_back(folder / OUTPUT, "isolated")

    def agreement(self, other, question):
        column = LABEL_COLUMNS[question]
        return (self.labels[column] == other.labels[column]).mean()


def auto_seeds(bench):
    """packing: auto over 20 seeds: agreement with an unpacked run, and the hostile mode (4 min)"""
    rows, seeds = bench.scaled(30_000), max(round(SEEDS * min(bench.scale, 1)), 2)
    limits = {name: rate * LIMIT_FACTOR for name, rate in PUBLISHED_LIMITS.items()}
    bench.begin(f"Auto, {seeds} seeds: {rows:,} rows, {describe(limits)}, 20 ms latency", **limits)
    source = bench.write_input(rows)
    told, _ = both_ways(limits, "unpacked")
    *unpacked, last = [_Labeled(bench, told, source, mode="published", seed=seed) for seed in range(seeds + 1)]
    repeats = [*unpacked[1:], last]  # only noise parts unpacked runs, so each seed's second run is the next one's first
    show(told.name, [run.figures for run in unpacked])
    for contender in both_ways(limits, "auto", packing="auto"):
        packed, hostile = (
            [_Labeled(bench, contender, source, mode=mode, seed=SEEDS + 1 + seed) for seed in range(seeds)]
            for mode in ("published", "hostile")
        )
        show(contender.name, [run.figures for run in packed])
        _judge_agreement(unpacked, repeats, packed)
        show(f"{contender.name}, hostile", [run.figures for run in hostile])
        target("fell back", mean(run.fell_back for run in hostile), "{:.0%}", least=1)
        least = min(min(_agreements(unpacked, hostile, question)) for question in LABEL_COLUMNS)
        target("least agreement of any seed and question", least, "{:.2%}", least=MIN_AGREEMENT)


def _agreements(references, runs, question):
    return [run.agreement(reference, question) for reference, run in zip(references, runs, strict=True)]


def _judge_agreement(unpacked, repeats, packed):
    print(f"         fell back in {sum(run.fell_back for run in packed)} of {len(packed)} seeds")
    for question in LABEL_COLUMNS:
        again, ours = _agreements(unpacked, repeats, question), _agreements(unpacked, packed, question)
        worst_points = 100 * max(second - own for second, own in zip(again, ours, strict=True))
        name = f"{question}: {mean(ours):.2%} against a repeat's {mean(again):.2%}; the worst seed trails by"
        target(name, worst_points, "{:.2f} points", most=0.3)
