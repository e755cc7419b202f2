"""The floor for a Python tool: the HTTP client alone. Sends each line of rows.txt, and saves the replies."""

import asyncio
import json
import os
import sys
from pathlib import Path

import uvloop
from pyreqwest.client import ClientBuilder
from pyreqwest.http import Url


async def send_all(url, concurrency):
    rows, questions = Path("rows.txt").read_text().splitlines(), Path("questions.json").read_bytes()
    headers = {"authorization": f"Bearer {os.environ['TYPESAFE_API_KEY']}", "content-type": "application/json"}
    replies, waiting = [b""] * len(rows), enumerate(rows)

    async def keep_sending(client):
        for position, row in waiting:
            body = b'{"model":"jev-1.14.0","state":%b,"questions":%b}' % (json.dumps(row).encode(), questions)
            response = await client.post(url).body_bytes(body).build().send()
            replies[position] = bytes(await response.bytes())

    async with ClientBuilder().no_proxy().default_headers(headers).build() as client:
        await asyncio.gather(*(keep_sending(client) for _ in range(concurrency)))
    Path("answers.jsonl").write_bytes(b"\n".join(replies))


if __name__ == "__main__":
    uvloop.run(send_all(Url(sys.argv[1]), int(sys.argv[2])))
