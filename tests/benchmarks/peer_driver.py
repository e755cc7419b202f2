"""Labels a Parquet file with one peer, in the peers' own environment. The one argument is a JSON job.

Each function returns answer columns under our names, so that one check serves every contender.
"""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

BIN = Path(sys.executable).parent


def ultralightspeed(source, url, questions, pack=None, requests_per_second=None, tokens_per_second=None):
    from jev_ultralightspeed import Ask, Client

    def connect(per_second, **settings):
        pace = {"requests_per_minute": int(per_second * 60) if per_second else 10**9, "paced": bool(per_second)}
        return Client(url=url, transport="threads", **pace, **settings)

    texts = pq.read_table(source)["text"].to_pylist()
    urgent, team, frustration = questions.values()
    asks = [
        {"instructions": urgent["instructions"]},
        {"instructions": team["instructions"], "options": dict.fromkeys(team["criteria"], "")},  # it has no null
        {"instructions": frustration["instructions"], "levels": frustration["criteria"]},
    ]
    if pack is None:  # three asks fill a request, so each request is one row
        with connect(requests_per_second, pack=3, workers=128) as client:
            answers = client.judge([Ask(text, **ask) for text in texts for ask in asks], checkpoint="checkpoint")
        columns = [answers[start::3] for start in range(3)]
    else:
        columns = []
        for ask in asks:
            # It paces only requests and gives up after five 429s, so its first pack sets the pace that fits the limit.
            with connect(None, pack=pack) as client:
                first = client.classify(texts[:pack], checkpoint="checkpoint", **ask)
                per_second = tokens_per_second and tokens_per_second / client.usage.input_tokens
            with connect(per_second, pack=pack, workers=16) as client:
                columns.append(first + client.classify(texts[pack:], checkpoint="checkpoint", **ask))
    return {
        "urgent_probability": [answer.p for answer in columns[0]],
        "team": [answer.label for answer in columns[1]],
        "frustration": [answer.score for answer in columns[2]],
    }


def jevaro(source, url, questions, rows_per_call=1, concurrency=128):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    upstream = {"TYPESAFE_UPSTREAM_URL": url.removesuffix("/v1/systemone"), "JEVARO_CONCURRENCY": str(concurrency)}
    proxy = subprocess.Popen([BIN / "jevaro-server", "--port", str(port)], env=os.environ | upstream)
    try:
        from jevaro import TypeSafeClient

        states = pq.read_table(source, columns=["text"])
        questions["urgent"]["type"] = "noul"
        while proxy.poll() is None and not _listens(port):
            time.sleep(0.01)
        with TypeSafeClient(base_url=f"http://127.0.0.1:{port}") as client:
            reader = client.system_one(
                states=states, state_column="text", questions=questions, rows_per_call=rows_per_call
            )
            table = reader.read_all()
    finally:
        proxy.kill()
        proxy.wait()
    urgent, team, frustration = (table[name].combine_chunks() for name in questions)
    return {
        "urgent_probability": urgent,
        "team": pa.array(list(questions["team"]["criteria"])).take(team.field("choice")),
        "frustration": frustration.field("score"),
    }


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    if not job["url"].startswith("http://127.0.0.1:"):
        sys.exit("The peers may only be pointed at the simulator.")
    label = {"ultralightspeed": ultralightspeed, "jevaro": jevaro}[job.pop("driver")]
    output = job.pop("output")
    pq.write_table(pa.table(label(**job)), output)
