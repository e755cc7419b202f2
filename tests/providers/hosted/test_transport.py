"""Keys, proxies, certificates and time-outs."""

import asyncio
import os
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from functools import partial

import httpx
import pytest
import trustme

import pipeline
from pipeline.engine.calls import circuit_breaker
from pipeline.job.provider import ProviderSettings
from pipeline.providers.hosted import transport as http
from pipeline.providers.hosted.keys import endpoint_url, find_key
from tests.harness import QUESTIONS, Project, texts
from tests.simulator import Simulator


class Tunnel(socketserver.BaseRequestHandler):
    """A proxy that connects to 127.0.0.1 only."""

    def handle(self):
        head = self.request.recv(65536)
        self.server.heads.append(head)
        if self.server.wants_credentials:
            self.request.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\ncontent-length: 0\r\n\r\n")
            while self.request.recv(65536):  # closing on an unread body would reset the connection
                pass
            return
        with socket.create_connection(("127.0.0.1", int(head.split()[1].rpartition(b":")[2]))) as upstream:
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {self.request: upstream, upstream: self.request}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


@pytest.fixture
def proxy(monkeypatch):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.heads, server.daemon_threads, server.wants_credentials = [], True, False
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name in ("HTTPS_PROXY", "HTTP_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{server.server_address[1]}")
        for name in ("NO_PROXY", "no_proxy", "https_proxy", "http_proxy"):
            monkeypatch.delenv(name, raising=False)
        yield server
        server.shutdown()


@pytest.fixture
def secure(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with Simulator(ssl=context) as sim:
        yield Project(tmp_path, sim).rows(texts(1))


def test_https_goes_through_the_proxy_unless_no_proxy_says_otherwise(secure, proxy, monkeypatch):
    monkeypatch.setattr(http, "is_loopback", lambda _: False)
    assert secure.run().ok == len(proxy.heads) == 1
    assert b"test-key" not in proxy.heads[0]
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert secure.run(refresh=True).requests == len(proxy.heads) == 1


def test_an_untrusted_certificate_is_sent_nothing(secure, monkeypatch):
    trustme.CA().cert_pem.write_to_path(secure.folder / "ca.pem")
    monkeypatch.setattr(circuit_breaker, "DOWN_FROM_THE_START_S", 0.1)
    with pytest.raises(pipeline.RunStopped, match="certificate"):
        secure.run()
    assert secure.sim.calls == 0


def test_a_key_over_plain_http_is_never_shown_to_a_proxy(project, proxy):
    assert (project.rows(texts(1)).run().ok, proxy.heads) == (1, [])


def test_loopback_never_uses_a_proxy(project, secure, proxy, monkeypatch):
    assert secure.run().ok == 1
    monkeypatch.delenv("TYPESAFE_API_KEY")
    project.sim.configure(key=None)
    assert (project.rows(texts(1)).use("typesafe").run().ok, proxy.heads) == (1, [])


@pytest.mark.parametrize("host", ["localhost.", "model.localhost", "127.8.0.1", "0.0.0.0", "[::ffff:127.0.0.1]"])
def test_every_spelling_of_this_machine_goes_direct(host):
    assert not http.Route.to(httpx.URL(f"http://{host}/")).uses_proxy
    assert http.Route.to(httpx.URL("http://localhost.other.invalid/")).uses_proxy


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxy_that_wants_credentials_stops_the_run_at_once(project, secure, proxy, monkeypatch, scheme):
    monkeypatch.setattr(http, "is_loopback", lambda _: False)
    proxy.wants_credentials = True
    with pytest.raises(pipeline.RunStopped, match="proxy wants credentials"):
        (secure if scheme == "https" else project.use("typesafe")).run()
    assert len(proxy.heads) == 1


def test_plain_http_needs_no_certificates(project, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", os.devnull)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "absent"))
    assert project.rows(texts(1)).run().ok == 1


def test_a_request_id_beyond_ascii_costs_nothing(project):
    answers = {"urgent": {"type": "noul", "noul": 0.25}}
    reply = (200, {"x-typesafe-request-id": "req_\xe9\xff"}, {"answers": answers, "usage": {"input_tokens": 300}})
    project.sim.configure(script=lambda _: reply)
    project.rows(texts(1)).set(questions={"urgent": QUESTIONS["urgent"]}).run()
    assert (project.column("urgent_probability"), project.column("jev_request_id")) == ([0.25], [None])
    assert project.sim.calls == 1


FORKING = """
import multiprocessing, sys
import pandas, pipeline

def label(text):
    questions = {"urgent": {"type": "boolean", "instructions": "Is it urgent?"}}
    provider = {"name": "typesafe", "url": sys.argv[1]}
    labeled = pipeline.label(pandas.DataFrame({"text": [text]}), state="text", questions=questions, provider=provider)
    return labeled["jev_status"][0]

print(label("in the parent"))
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply(label, ["in the child"]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
def test_label_works_in_a_forked_child(sim):
    result = subprocess.run([sys.executable, "-c", FORKING, sim.url()], capture_output=True, text=True, timeout=100)
    assert (result.stdout.split(), sim.calls) == (["ok", "ok"], 2), result.stderr


@pytest.fixture(params=["native", "python"])
def new_transport(request):
    route = http.Route(uses_proxy=False, uses_tls=False)
    if request.param == "python":
        return partial(http.PythonTransport, route)
    return partial(http.NativeTransport, route, success_headers=[])


def test_a_transport_serves_an_httpx_client(sim, new_transport):
    sim.configure(script=lambda call: (418, {"x-seen": call.headers["x-sent"]}, {"path": call.path, "body": call.body}))

    async def call_twice():
        async with httpx.AsyncClient(transport=new_transport(timeout_s=30), trust_env=False) as client:
            first = await client.post(sim.url(), headers={"x-sent": "a"}, json=[1])
            second = await client.post(sim.url("bazaarlink"), headers={"x-sent": "b"}, json=[2])
            sim.configure(script=None)
            return first, second, await client.get(sim.url())

    first, second, third = asyncio.run(call_twice())
    assert (first.status_code, first.headers["x-seen"], first.request.method) == (418, "a", "POST")
    assert (second.headers["x-seen"], second.json()) == ("b", {"path": "/v1/evaluations", "body": [2]})
    assert third.status_code == 405


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("unreachable", httpx.ConnectError),
        ("trickle", httpx.ReadTimeout),
        ("cut", (httpx.ReadError, httpx.RemoteProtocolError)),
        ((200, {}, b" " * 2000), httpx.DecodingError),
    ],
    ids=["unreachable", "trickle", "cut", "oversized"],
)
def test_a_transport_raises_httpx_errors(sim, dead_endpoint, new_transport, monkeypatch, fault, error):
    monkeypatch.setattr(http, "MAX_REPLY_BYTES", 1000)
    sim.configure(script=lambda _: fault, key=None)
    body = {"model": "jev-latest", "state": "a", "questions": {"q": {"type": "noul", "instructions": "b"}}}

    async def call():
        async with new_transport(timeout_s=0.5 if fault == "trickle" else 30) as transport:
            url = dead_endpoint if fault == "unreachable" else sim.url()
            await transport.handle_async_request(httpx.Request("POST", url, json=body))

    with pytest.raises(error):
        asyncio.run(call())


def test_a_redirect_is_not_followed(project):
    with Simulator() as elsewhere:
        project.sim.configure(script=lambda _: (307, {"location": elsewhere.url("typesafe")}, b""))
        with pytest.raises(pipeline.RunStopped, match="redirects"):
            project.rows(texts(1)).run()
        assert elsewhere.calls == 0


def test_the_key_is_stripped_and_never_repeated(project, monkeypatch):
    monkeypatch.setenv("TYPESAFE_API_KEY", " sk-secret-1\n")
    project.sim.configure(script=lambda call: (401, {}, {"detail": f"\x1b[2J{call.headers['authorization']}" * 99}))
    result = project.rows(texts(1)).command("run", "--json")
    assert (result.returncode, project.sim.log[0].headers["authorization"]) == (1, "Bearer sk-secret-1")
    said = result.stdout + result.stderr
    assert "TYPESAFE_API_KEY" in said and "sk-secret" not in said and "\x1b" not in said
    assert not any(b"sk-secret" in file.read_bytes() for file in project.folder.rglob("*") if file.is_file())


@pytest.mark.parametrize("key", ["sk-secret\nmore", '"sk-secret"', "sk-secreté"])
def test_a_mangled_key_is_refused_before_any_call(project, monkeypatch, key):
    monkeypatch.setenv("TYPESAFE_API_KEY", key)
    with pytest.raises(pipeline.JobError, match="TYPESAFE_API_KEY") as caught:
        project.rows(texts(1)).run()
    assert "secret" not in str(caught.value) and project.sim.calls == 0


def key_for(**settings):
    """The rule alone, so that no other host is ever called."""
    home, settings = "https://service.invalid/v1", ProviderSettings(name="typesafe", **settings)
    return find_key(settings, endpoint_url(settings, home), default_url=home, default_env="TYPESAFE_API_KEY")


def test_other_hosts_get_a_key_only_when_named_and_only_over_https(monkeypatch):
    assert key_for() == key_for(url="https://service.invalid/v2") == key_for(url="http://[::1]:1/") == "test-key"
    assert key_for(url="https://other.invalid/", api_key_env="OPENROUTER_API_KEY") == "test-key"
    for url in ("https://other.invalid/", "http://service.invalid/v1", "http://127.0.0.1.other.invalid/"):
        assert key_for(url=url) is None
    with pytest.raises(pipeline.JobError, match="plain HTTP"):
        key_for(url="http://other.invalid/", api_key_env="TYPESAFE_API_KEY")
    with pytest.raises(pipeline.JobError, match=r"^No API key: the variable that"):
        key_for(api_key_env="sk_pasted_by_mistake")
    monkeypatch.delenv("TYPESAFE_API_KEY")
    assert key_for(url="http://localhost:1/") is None
    with pytest.raises(pipeline.JobError, match="TYPESAFE_API_KEY is not set"):
        key_for()


def test_an_oversized_reply_is_dropped_and_asked_again(project, monkeypatch, quick_retries):
    monkeypatch.setattr(http, "MAX_REPLY_BYTES", 1 << 20)
    replies = [(200, {}, b" " * (2 << 20))]
    project.sim.configure(script=lambda _: replies.pop() if replies else None)
    assert project.rows(texts(1)).run().retries_by_cause == {"bad_reply": 1}
