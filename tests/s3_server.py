"""An S3 server on loopback that logs each request, and denies those that a test picks."""

import os
import threading
from contextlib import contextmanager

from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.wrappers import Request, Response

_DENIED = "<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


class _Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


class S3Server:
    """It holds the same buckets as any other moto server in this process."""

    url: str

    def __init__(self):
        from moto.server import DomainDispatcherApplication, create_backend_app

        self._moto = DomainDispatcherApplication(create_backend_app)
        self.log = []
        self.refuses = lambda request: False

    def __call__(self, environ, start_response):
        request = Request(environ, populate_request=False)
        self.log.append((request.method, request.path))
        if not self.refuses(request):
            return self._moto(environ, start_response)
        request.get_data()
        return Response(_DENIED, 403, content_type="application/xml")(environ, start_response)

    @property
    def environment(self):
        """Points a process here and nowhere else."""
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def create_bucket(self, name):
        import boto3
        from botocore.config import Config

        session = boto3.Session("testing", "testing", region_name="us-east-1")
        return session.resource("s3", endpoint_url=self.url, config=Config(proxies={})).create_bucket(Bucket=name)


@contextmanager
def serve_s3():
    app = S3Server()
    server = make_server("127.0.0.1", 0, app, threaded=True, request_handler=_Quiet)
    app.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield app
    finally:
        server.shutdown()
        server.server_close()
