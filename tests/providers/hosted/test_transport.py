"""Keys, proxies, certificates and time-outs."""

import select
import socket
import socketserver
import ssl
import threading

import pytest
import trustme

import pipeline
from pipeline.engine import health
from pipeline.job.provider import ProviderSettings
from pipeline.providers.hosted import transport as http
from pipeline.providers.hosted.keys import endpoint_url, find_key
from tests.harness import Project, texts
from tests.simulator import Simulator


class Tunnel(socketserver.BaseRequestHandler):
    """A proxy that connects to 127.0.0.1 only."""

    def handle(self):
        head = self.request.recv(65536)
        self.server.heads.append(head)
        with socket.create_connection(("127.0.0.1", int(head.split()[1].rpartition(b":")[2]))) as upstream:
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {self.request: upstream, upstream: self.request}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


@pytest.fixture
def proxy(monkeypatch):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.heads, server.daemon_threads = [], True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name in ("HTTPS_PROXY", "HTTP_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{server.server_address[1]}")
        monkeypatch.delenv("NO_PROXY")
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
    monkeypatch.setattr(health, "DOWN_FROM_THE_START_S", 0.1)
    with pytest.raises(pipeline.RunStopped, match="certificate"):
        secure.run()
    assert secure.sim.calls == 0


def test_a_key_over_plain_http_is_never_shown_to_a_proxy(project, proxy):
    assert (project.rows(texts(1)).run().ok, proxy.heads) == (1, [])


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
