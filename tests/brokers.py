"""Checks of a broker's authentication, on the wire, so that they also cover the controller's listener."""

import socket
import struct

SASL_HANDSHAKE, API_VERSIONS, CREATE_TOPICS, SASL_AUTHENTICATE = 17, 18, 19, 36


def send_request(connection, api_key, api_version, body=b""):
    """The response's body, or None if the broker disconnects."""
    request = struct.pack(">hhih", api_key, api_version, 1, 0) + body
    connection.sendall(struct.pack(">i", len(request)) + request)
    if size := connection.recv(4, socket.MSG_WAITALL):
        return connection.recv(int.from_bytes(size), socket.MSG_WAITALL)[4:]
    return None


def is_accepted(port, password=None):
    """Whether the listener on `port` serves a request to create topics, after SASL/PLAIN if `password` is given."""
    with socket.create_connection(("127.0.0.1", port)) as connection:
        assert send_request(connection, API_VERSIONS, 0), "the listener is not serving"
        if password is not None:
            send_request(connection, SASL_HANDSHAKE, 1, b"\0\5PLAIN")
            token = f"\0threadcred\0{password}".encode()
            if send_request(connection, SASL_AUTHENTICATE, 0, struct.pack(">i", len(token)) + token)[:2] != b"\0\0":
                return False
        return send_request(connection, CREATE_TOPICS, 4, struct.pack(">ii?", 0, 10_000, True)) is not None


def assert_password_required(ports, password):
    for port in ports:
        assert [is_accepted(port, each) for each in (None, "wrong", password)] == [False, False, True], port
