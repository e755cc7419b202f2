import threading
from types import SimpleNamespace

import pytest
from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.wrappers import Request, Response

from tests.engine.output.lakes import Lake

_DENIED = "<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


@pytest.fixture
def lake(project):
    return Lake(project)


class _Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


@pytest.fixture
def s3(bucket, monkeypatch):
    """The bucket through a loopback server that logs each request, and denies those that `refuses` picks."""
    from moto.server import DomainDispatcherApplication, create_backend_app

    moto = DomainDispatcherApplication(create_backend_app)
    state = SimpleNamespace(bucket=bucket, root=f"s3://{bucket.name}", log=[], refuses=lambda request: False)
    state.keys = lambda prefix: sorted(each.key for each in bucket.objects.filter(Prefix=prefix) if each.key[-1] != "/")

    def serve(environ, start_response):
        request = Request(environ, populate_request=False)
        state.log.append((request.method, request.path))
        if not state.refuses(request):
            return moto(environ, start_response)
        request.get_data()
        return Response(_DENIED, 403, content_type="application/xml")(environ, start_response)

    server = make_server("127.0.0.1", 0, serve, threaded=True, request_handler=_Quiet)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
    yield state
    server.shutdown()
    server.server_close()
