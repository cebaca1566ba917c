"""Runs a real Valkey server on loopback, with or without TLS.

`server.py COMMAND...` runs a command beside a server with TLS. The word ADDRESS in the command
stands for an address on that server, and the command's environment trusts its certificate.
"""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

PINNED = Path(__file__).parents[2] / ".deps/env/bin"


@dataclass
class Server:
    address: str
    certificate: Path  # This file exists only if the server has TLS.


@contextmanager
def run_server(folder: Path, *flags: str, tls: bool = False) -> Iterator[Server]:
    """Keeps the server's files in `folder`. With TLS, the certificate is signed by its own key."""
    program = os.environ.get("TBE_VALKEY_SERVER", PINNED / "valkey-server")
    certificate = folder / "server.crt"
    with socket.socket() as reserved:  # The server shares this port, and nobody else gets it.
        reserved.bind(("127.0.0.1", 0))
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        port = str(reserved.getsockname()[1])
        listening = ["--port", port]
        if tls:
            request = "req -x509 -newkey ed25519 -nodes -subj /O=tbe -keyout server.key"
            names = ["-addext", "subjectAltName=IP:127.0.0.1"]
            command = [PINNED / "openssl", *request.split(), *names, "-out", certificate]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
            listening = ["--port", "0", "--tls-port", port, "--tls-auth-clients", "no"]
            listening += ["--tls-cert-file", certificate, "--tls-key-file", "server.key"]
        command = [program, "--bind", "127.0.0.1", *listening, "--save", "", *flags]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
            try:
                assert any(b"Ready to accept connections" in line for line in process.stdout)
                scheme = "rediss" if tls else "redis"
                yield Server(f"{scheme}://127.0.0.1:{port}/a%20name", certificate)
            finally:
                process.kill()


if __name__ == "__main__":
    with TemporaryDirectory() as work, run_server(Path(work), tls=True) as server:
        words = [server.address if word == "ADDRESS" else word for word in sys.argv[1:]]
        sys.exit(subprocess.call(words, env={**os.environ, "TBE_REDIS_CA": server.certificate}))
