"""What can stand between the product and a model server on loopback: TLS with a certificate, and an HTTP proxy."""

import ipaddress
import select
import socket
import ssl
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def use_tls(server, folder, host="127.0.0.1", expired=False):
    """Make a running server speak TLS with a new self-signed certificate. Return the file that makes it trusted."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "a test's server")])
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=2))
        .not_valid_after(now + timedelta(days=-1 if expired else 1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(host))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    certificate_file = folder / f"{server.server_port}.pem"
    certificate_file.write_bytes(certificate.public_bytes(pem))
    key_file = certificate_file.with_suffix(".key")
    key_file.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate_file, key_file)
    accept = server.get_request

    def accept_with_tls():
        connection, address = accept()
        return context.wrap_socket(connection, server_side=True, do_handshake_on_connect=False), address

    server.get_request = accept_with_tls
    return str(certificate_file)


class _ProxyHandler(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        status = self._next_status()
        if status == 200:
            self._tunnel()
        elif status:
            self.send_error(status)

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_error(self._next_status())

    def _next_status(self):
        self.server.logins.append(self.headers["proxy-authorization"])
        statuses = self.server.statuses
        return statuses.pop(0) if len(statuses) > 1 else statuses[0]

    def _tunnel(self):
        port = int(self.path.removeprefix("127.0.0.1:"))
        with socket.create_connection(("127.0.0.1", port)) as upstream, suppress(OSError):
            self.send_response(200)
            self.end_headers()
            other_end = {upstream: self.connection, self.connection: upstream}
            while True:
                ready = select.select(list(other_end), [], [])[0][0]
                data = ready.recv(65536)
                if not data:
                    return
                other_end[ready].sendall(data)

    def log_message(self, *_):
        pass


class Proxy(ThreadingHTTPServer):
    """Answers with each of `statuses` in turn, and then keeps to the last. Use it in a `with` block.

    200 opens a tunnel to a port on loopback, and 0 hangs up. `logins` has each request's Proxy-Authorization.
    """

    request_queue_size = 256

    def __init__(self, *statuses):
        super().__init__(("127.0.0.1", 0), _ProxyHandler)
        self.statuses = list(statuses)
        self.logins = []
        self.address = f"127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()

    def handle_error(self, *_):
        """Stay quiet, because clients hang up on a certificate that they do not trust."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
