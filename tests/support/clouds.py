"""Stand-ins on loopback for the fronts of Azure OpenAI, Bedrock and Vertex AI. None has been compared with its cloud.

A `Cloud` checks a request's path and login, and passes it on to a scripted server. The paths and the bodies are those
of the `openai` and `anthropic` packages' cloud clients, and the signature and the event stream are those of botocore.
"""

import base64
import hashlib
import hmac
import json
import re
import socket
import struct
import threading
import zlib
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

from support.network import use_tls
from support.server import KEY

_AWS = {"provider": "bedrock", "region": "eu-west-1"}
_GOOGLE = {"provider": "vertex", "region": "europe-west1", "project": "acme-evals"}
# A table for each way through an SDK, without its `base_url`.
ROUTES = {
    "azure": {"provider": "azure", "name": "scripted"},
    "azure-dated": {"provider": "azure", "name": "scripted", "api_version": "2025-04-01-preview"},
    "bedrock-claude": _AWS | {"name": "eu.anthropic.claude-scripted-v1:0"},
    "bedrock-openai": _AWS | {"name": "openai.scripted-1:0"},
    "vertex-claude": _GOOGLE | {"name": "claude-scripted@20250101"},
    "vertex-gemini": _GOOGLE | {"name": "gemini-scripted"},
}
LOGIN_SECRET = "dummy-secret-of-the-login"  # What a token endpoint wants.
TOKEN_PREFIX = "dummy-token-number-"
AWS_SECRET = "dummy-aws-secret-access-key"

_OPENAI_API = "(?P<api>chat/completions|responses|embeddings)"
_PROJECT = "/v1/projects/acme-evals/locations/europe-west1"
_DATED = r"\?api-version=2025-04-01-preview"
_PATHS = [
    f"/openai/v1/{_OPENAI_API}",
    f"/openai/deployments/(?P<model>[^/]+)/(?P<api>chat/completions|embeddings){_DATED}",
    f"/openai/(?P<api>responses){_DATED}",
    "/model/(?P<model>[^/]+)/invoke(?P<frames>-with-response-stream)?",
    f"{_PROJECT}/publishers/anthropic/models/(?P<model>[^/]+):(rawPredict|streamRawPredict)",
    f"{_PROJECT}/endpoints/openapi/(?P<api>chat/completions)",
]


class _Handler(BaseHTTPRequestHandler):
    def send(self, status, data, headers=()):
        self.send_response(status)
        for name, value in ({"content-type": "application/json"} | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def read(self):
        return self.rfile.read(int(self.headers.get("content-length", 0)))

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()

    def handle_error(self, *_):
        """Stay quiet, because tests end calls half way."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _TokenHandler(_Handler):
    def do_POST(self):
        """Answer as Microsoft's and Google's OAuth endpoints do."""
        if token := self._issue(self.read().decode()):
            reply = {"access_token": token, "token_type": "Bearer", "expires_in": self.server.lifetime}
            self.send(200, json.dumps(reply).encode())

    def do_GET(self):
        """Answer as the endpoint that gives a container its AWS role does. A minute before its end, a login is due."""
        if token := self._issue(self.headers["authorization"]):
            expiry = datetime.now(UTC) + timedelta(seconds=self.server.lifetime + 60)
            login = {"AccessKeyId": "DUMMY", "SecretAccessKey": AWS_SECRET, "Token": token}
            self.send(200, json.dumps(login | {"Expiration": expiry.isoformat()}).encode())

    def _issue(self, proof):
        tokens = self.server
        tokens.before_answer()
        if tokens.refuses or LOGIN_SECRET not in proof:
            refusal = {"error": "invalid_grant", "error_description": f"{LOGIN_SECRET} has expired"}
            self.send(400, json.dumps(refusal).encode())
            return None
        token = f"{TOKEN_PREFIX}{len(tokens.issued)}"
        tokens.issued.append(token)
        return token


class TokenEndpoint(_Server):
    """Gives tokens that last `lifetime` seconds, unless it `refuses`. It calls `before_answer` first."""

    def __init__(self):
        super().__init__(_TokenHandler)
        self.issued = []
        self.lifetime = 3600
        self.refuses = False
        self.before_answer = lambda: None


class _CloudHandler(_Handler):
    def do_POST(self):
        cloud = self.server
        data = self.read()
        cloud.requests.append((self.path, self.headers))
        login = self._login(data)
        if login != KEY and login not in cloud.tokens.issued:
            return self.send(403, json.dumps({"message": f"not accepted: {self.headers}"}).encode())
        match = next(filter(None, (re.fullmatch(path, self.path) for path in _PATHS)), None)
        if match is None:
            return self.send(404, b'{"message": "no such path"}')

        parts = match.groupdict()
        body = json.loads(data)
        is_claude = "api" not in parts
        if is_claude and (not body.pop("anthropic_version", None) or "model" in body):
            return self.send(400, b'{"message": "the body is not in the form of this cloud"}')
        if "model" in parts:
            body["model"] = unquote(parts["model"])
        if parts.get("frames"):
            body["stream"] = True
        return self._pass_on(parts.get("api", "messages"), body, login, as_frames=parts.get("frames"))

    def _login(self, data):
        """Return the key or the token, or None if a signature is wrong."""
        authorization = self.headers.get("authorization", "")
        if not authorization.startswith("AWS4-HMAC-SHA256 "):
            return self.headers.get("api-key") or authorization.removeprefix("Bearer ")
        signed_headers, signature = re.search(r"SignedHeaders=(\S+), Signature=(\w+)", authorization).groups()
        if signature != _signature(self.path, self.headers, signed_headers, data):
            return None
        return self.headers["x-amz-security-token"]

    def _pass_on(self, api, body, login, as_frames):
        with closing(HTTPConnection("127.0.0.1", self.server.behind.server_port)) as connection:
            connection.request("POST", f"/v1/{api}", json.dumps(body), {"authorization": f"Bearer {login}"})
            response = connection.getresponse()
            headers = {name.lower(): value for name, value in response.getheaders()}
            as_frames = as_frames and response.status == 200
            if as_frames:
                headers = {"content-type": "application/vnd.amazon.eventstream"}
            self.send(response.status, b"", headers)
            for line in response:
                if not as_frames:
                    self.wfile.write(line)
                elif line.startswith(b"data: "):
                    self.wfile.write(self.server.write_frame(line.removeprefix(b"data: ").strip()))


class Cloud(_Server):
    """Stands in front of the server `behind`, and has its attributes. `requests` has each one's path and headers."""

    def __init__(self, behind, tokens, folder, monkeypatch):
        self.behind = behind
        self.tokens = tokens
        self.requests = []
        self.write_frame = chunk_frame
        self._folder = folder
        self._monkeypatch = monkeypatch
        super().__init__(_CloudHandler)

    def __getattr__(self, name):
        return getattr(self.behind, name)

    def settings(self, route, **more):
        """Return a table that reaches this server with a key."""
        return ROUTES[route] | {"base_url": f"http://127.0.0.1:{self.server_port}", "api_key_env": "TEST_KEY", **more}

    def log_in(self, route, **more):
        """Set up a login that the cloud's own library will find. Return a table that has no key."""
        provider = ROUTES[route]["provider"]
        address = f"127.0.0.1:{self.tokens.server_port}"
        file = self._folder / "login"
        if provider == "azure":
            file.write_text(LOGIN_SECRET)
            variables = {
                "AZURE_TENANT_ID": "dummy-tenant",
                "AZURE_CLIENT_ID": "dummy-client",
                "AZURE_FEDERATED_TOKEN_FILE": str(file),
                "AZURE_AUTHORITY_HOST": f"https://{address}",
                "REQUESTS_CA_BUNDLE": use_tls(self.tokens, self._folder),
            }
        elif provider == "bedrock":
            variables = {
                "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"http://{address}/role",
                "AWS_CONTAINER_AUTHORIZATION_TOKEN": LOGIN_SECRET,
            }
        else:
            login = {"type": "external_account_authorized_user", "client_id": "dummy", "client_secret": "dummy"}
            file.write_text(json.dumps(login | {"refresh_token": LOGIN_SECRET, "token_url": f"http://{address}/token"}))
            variables = {"GOOGLE_APPLICATION_CREDENTIALS": str(file)}
        for name, value in variables.items():
            self._monkeypatch.setenv(name, value)
        return {key: value for key, value in self.settings(route, **more).items() if key != "api_key_env"}


@contextmanager
def clouds(folder, monkeypatch):
    """Yield a function that puts a `Cloud` in front of a server. Meanwhile no library can look for a real login."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "WorkloadIdentityCredential")
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(folder / "no-gcloud"))
    other_hosts = []
    resolve = socket.getaddrinfo

    def resolve_only_loopback(host, *arguments, **options):
        if host != "127.0.0.1":
            other_hosts.append(host)
            raise socket.gaierror(f"a test may not contact {host}")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_only_loopback)
    with ExitStack() as servers:
        tokens = servers.enter_context(TokenEndpoint())
        yield lambda behind: servers.enter_context(Cloud(behind, tokens, folder, monkeypatch))
    assert other_hosts == []


def _signature(path, headers, signed_headers, data):
    """Work out AWS's Signature Version 4 from what has arrived, for Bedrock in the tests' region."""
    header_lines = "".join(f"{name}:{' '.join(headers[name].split())}\n" for name in signed_headers.split(";"))
    request = ["POST", quote(path, safe="/~"), "", header_lines, signed_headers, hashlib.sha256(data).hexdigest()]
    time = headers["x-amz-date"]
    scope = [time[:8], _AWS["region"], "bedrock", "aws4_request"]
    text = ["AWS4-HMAC-SHA256", time, "/".join(scope), hashlib.sha256("\n".join(request).encode()).hexdigest()]
    key = f"AWS4{AWS_SECRET}".encode()
    for part in [*scope, "\n".join(text)]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


def chunk_frame(event):
    """Return one event of the Messages API as Bedrock streams it."""
    return frame({":message-type": "event", ":event-type": "chunk"}, {"bytes": base64.b64encode(event).decode()})


def frame(headers, payload):
    """Return one message of AWS's binary event stream. 7 is the type of a header that holds a string."""
    head = b""
    for name, value in headers.items():
        head += bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
    body = head + json.dumps(payload).encode()
    lengths = struct.pack(">II", len(body) + 16, len(head))
    message = lengths + struct.pack(">I", zlib.crc32(lengths)) + body
    return message + struct.pack(">I", zlib.crc32(message))
