"""TLS and SASL/PLAIN in front of the mock cluster, which has neither."""

import contextlib
import ipaddress
import socket
import socketserver
import ssl
import struct
import threading
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_HANDSHAKE, _API_VERSIONS, _AUTHENTICATE = 17, 18, 36
_AUTHENTICATION_FAILED = 58


def write_certificate(path):
    """A self-signed certificate for 127.0.0.1, and its key, in one file."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN={path.stem}")
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(address, critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.write_bytes(certificate.public_bytes(pem) + private)
    return path


@contextlib.contextmanager
def secured(broker, certificate, client_certificate, username, password, *, after_refusal=None):
    """Gives an address that asks for the client's certificate and password. Send records first.

    Once a password was refused, `after_refusal(connection, tls)` gets every new connection.
    """
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=client_certificate)
    tls.load_cert_chain(certificate)
    tls.verify_mode = ssl.CERT_REQUIRED
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Guard) as server:
        server.tls, server.credentials = tls, f"\0{username}\0{password}".encode()
        server.has_refused, server.after_refusal = False, after_refusal
        server.upstream = ("127.0.0.1", int(broker.address.rpartition(":")[2]))
        broker.mock("broker_set_host_port", 1, *server.server_address)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield "{}:{}".format(*server.server_address)
        finally:
            server.shutdown()


def stay_silent(connection, tls):
    while connection.recv(4096):
        pass


def stay_silent_after_tls(connection, tls):
    with tls.wrap_socket(connection, server_side=True) as client:
        stay_silent(client, tls)


def hang_up(connection, tls):
    connection.shutdown(socket.SHUT_RDWR)


class _Guard(socketserver.BaseRequestHandler):
    def handle(self):
        if self.server.has_refused and self.server.after_refusal:
            with contextlib.suppress(OSError):
                self.server.after_refusal(self.request, self.server.tls)
            return
        with (
            contextlib.suppress(OSError),
            self.server.tls.wrap_socket(self.request, server_side=True) as client,
            socket.create_connection(self.server.upstream) as upstream,
        ):
            self.is_known = False
            while reply := self._answer(_receive(client), upstream):
                client.sendall(_framed(reply))

    def _answer(self, request, upstream):
        api, version = struct.unpack_from(">hh", request)
        correlation = request[4:8]
        if api == _HANDSHAKE:
            return correlation + struct.pack(">hih5s", 0, 1, 5, b"PLAIN")
        if api == _AUTHENTICATE:
            self.is_known = request.endswith(self.server.credentials)
            self.server.has_refused |= not self.is_known
            error = 0 if self.is_known else _AUTHENTICATION_FAILED
            return correlation + struct.pack(">hhi", error, -1, 0) + bytes(8 * version)
        if api != _API_VERSIONS and not self.is_known:
            return None
        upstream.sendall(_framed(request))
        reply = _receive(upstream)
        return _with_sasl(reply) if api == _API_VERSIONS and version < 3 else reply


def _with_sasl(versions):
    (count,) = struct.unpack_from(">i", versions, 6)
    added = struct.pack(">i6h", count + 2, _HANDSHAKE, 0, 1, _AUTHENTICATE, 0, 1)
    return versions[:6] + added + versions[10:]


def _framed(data):
    return len(data).to_bytes(4) + data


def _receive(connection):
    return _read(connection, int.from_bytes(_read(connection, 4)))


def _read(connection, size):
    data = b""
    while len(data) < size:
        if not (more := connection.recv(size - len(data))):
            raise ConnectionResetError
        data += more
    return data
