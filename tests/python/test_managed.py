"""These tests use a server that is set up as a managed service is: with TLS and hidden commands."""

import socket
import ssl
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from server import Server, run_server
from tables import A, rows_of

import tbe


def tell(server: Server, *commands: str) -> None:
    """Sends commands through Python's own OpenSSL, which must work beside the package's."""
    trusting = ssl.create_default_context(cafile=server.certificate)
    with (
        socket.create_connection(("127.0.0.1", urlsplit(server.address).port)) as plain,
        trusting.wrap_socket(plain, server_hostname="127.0.0.1") as connection,
    ):
        for command in commands:
            connection.sendall(command.encode() + b"\r\n")
            assert not connection.recv(1024).startswith(b"-")


def test_a_server_is_trusted_only_once_its_certificate_is_named(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    with run_server(tmp_path, tls=True) as server:
        with pytest.raises(PermissionError, match=r"not trusted.*TBE_REDIS_CA"):
            tbe.quantize({"a": A}).publish(server.address, deadline=30)
        monkeypatch.setenv("TBE_REDIS_CA", str(server.certificate))
        tbe.quantize({"a": A}).publish(server.address, deadline=30)
        assert rows_of(tbe.load(server.address, remote_deadline=30)).tolist() == A.tolist()


def test_a_model_follows_its_address_after_the_password_has_changed(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    with run_server(tmp_path, "--requirepass", "first", tls=True) as server:
        monkeypatch.setenv("TBE_REDIS_CA", str(server.certificate))
        monkeypatch.setenv("TBE_REDIS_PASSWORD_FILE", str(tmp_path / "password"))
        (tmp_path / "password").write_text("first\n")
        tbe.quantize({"a": A}).publish(server.address, deadline=30)
        model = tbe.load(server.address, remote_deadline=30)

        tell(server, "AUTH first", "CONFIG SET requirepass second", "CLIENT KILL TYPE normal")
        (tmp_path / "password").write_text("second\n")
        tbe.quantize({"a": 2 * A}).publish(server.address, grace=0, deadline=30)
        give_up = time.monotonic() + 30
        while model.version == 1 and time.monotonic() < give_up:
            time.sleep(0.01)
        assert rows_of(model).tolist() == (2 * A).tolist()


def test_publishing_and_removing_can_do_without_info(tmp_path: Path) -> None:
    with run_server(tmp_path, "--rename-command", "INFO", "") as server:
        model = tbe.quantize({"a": A})
        for too_little in ({}, {"skip_room_check": True}, {"skip_replica_wait": True}):
            with pytest.raises(PermissionError, match="hides INFO"):
                model.publish(server.address, deadline=30, **too_little)
        model.publish(server.address, deadline=30, skip_room_check=True, skip_replica_wait=True)

        with pytest.raises(PermissionError, match="hides INFO"):
            tbe.unpublish(server.address, deadline=30)
        assert rows_of(tbe.load(server.address, remote_deadline=30)).tolist() == A.tolist()
        tbe.unpublish(server.address, deadline=30, skip_replica_wait=True)
        for call in (tbe.load, tbe.unpublish):
            with pytest.raises(FileNotFoundError, match="no model is published"):
                call(server.address)
