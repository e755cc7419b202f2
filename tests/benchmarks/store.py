"""A store on PostgreSQL, against SQLite."""

from tests.store.postgres import Link, PostgresServer, find_programs

from .contenders import Ours
from .harness import show, speedup, target

ROUND_TRIP_S = 0.005


def postgres(bench):
    """first runs, reruns, and a rate limit with a distant server (3 min)"""
    if find_programs() is None:
        print("\nPostgreSQL: left out, because initdb and pg_ctl are not installed")
        return
    with PostgresServer(fsync=True) as server:
        _first_runs(bench, server)
        _reruns(bench, server)
        _distant_server(bench, server)


def _on(url, name="PostgreSQL", **job):
    return Ours(name, job | {"store": url})


def _first_runs(bench, server):
    rows = bench.scaled(200_000)
    bench.begin(f"PostgreSQL on loopback, first run: {rows:,} rows, no limit, 20 ms latency")
    source, in_file, on_server = bench.write_input(rows), [], []
    for _ in range(bench.repeats):
        in_file.append(bench.run(Ours(), source))
        on_server.append(bench.run(_on(server.new_database()), source))
    sqlite = show("SQLite", in_file)
    speedup("against SQLite", show("PostgreSQL", on_server), sqlite, 0.8)


def _reruns(bench, server):
    rows = bench.scaled(1_000_000)
    bench.begin(f"PostgreSQL on loopback, rerun: {rows:,} rows")
    source = bench.write_input(rows)
    # Packs fill the stores soonest.
    contenders = [Ours("SQLite", {"packing": "shared"}), _on(server.new_database(), packing="shared")]
    entrants = [(contender, bench.folder(), []) for contender in contenders]
    for _ in range(1 + bench.repeats):
        for contender, folder, runs in entrants:
            runs.append(bench.run(contender, source, folder))
    sqlite, on_server = (show(contender.name, runs[1:]) for contender, _, runs in entrants)
    speedup("against SQLite", on_server, sqlite, 0.5)


def _distant_server(bench, server):
    rows = bench.scaled(7500)
    bench.begin(f"PostgreSQL 5 ms away: {rows:,} rows, 250 requests/s, 20 ms latency", requests_per_second=250)
    source = bench.write_input(rows)
    with Link(server, round_trip_s=ROUND_TRIP_S) as link:
        job = {"limits": {"requests_per_minute": 250 * 60}, "budget": {"month_usd": 10}}
        figures = show("PostgreSQL", [bench.run(_on(link.url(server.new_database()), **job), source)])
    target("share of the limit", figures.limit_share, "{:.1%}", least=0.97)
