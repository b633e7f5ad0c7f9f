"""Hands requests to the stand-in at the lowest layer of each HTTP client.

urllib, urllib3, requests and botocore end in http.client, and httpx ends in httpcore. Redirects and
retries are made above these layers, so each comes through here again.
"""

from __future__ import annotations

import functools
import io
import socket
import weakref
from http import HTTPStatus
from typing import Any

from vramcast.uploads import stand_in


def _whole_url(scheme: str, host: str, port: int | None, target: str) -> str:
    if target.startswith(("http://", "https://")):  # as a proxy is asked
        return target
    host = f"[{host.strip('[]')}]" if ":" in host else host
    is_usual = port in (None, {"http": 80, "https": 443}.get(scheme))
    return f"{scheme}://{host}{'' if is_usual else f':{port}'}/{target.removeprefix('/')}"


class _AnsweringSocket(socket.socket):
    """Connected to nothing. It takes one request, and the stand-in's reply is read from it.

    If the body shows that the request is to be sent after all, the connection is made then.
    """

    def __init__(self, connection: Any, method: str, url: str) -> None:
        super().__init__(socket.AF_UNIX)
        self._connection: Any = weakref.proxy(connection)
        self._method, self._url = method, url
        self._sink = stand_in.Sink()

    def sendall(self, data: Any, _flags: int = 0, /) -> None:
        self._sink.write(data)

    def makefile(self, *arguments: Any, **options: Any) -> Any:
        from http.client import parse_headers

        sent = io.BytesIO(self._sink.kept)
        sent.readline()
        headers, body = parse_headers(sent).items(), sent.read()
        if not stand_in.takes(self._method, self._url, body):
            self.close()
            self._connection.sock = None
            self._connection.connect()
            self._connection.sock.sendall(self._sink.kept)
            return self._connection.sock.makefile(*arguments, **options)
        reply = stand_in.answer(self._method, self._url, headers, body)
        lines = [f"HTTP/1.1 {reply.status} {HTTPStatus(reply.status).phrase}"]
        lines += [f"{name}: {value}" for name, value in reply.headers.items()]
        return io.BytesIO("\r\n".join([*lines, "", ""]).encode() + reply.body)


def divert_http_client(client: Any) -> None:
    """A connection opens itself only if it has no socket, so it is given one."""
    original = client.HTTPConnection.putrequest

    @functools.wraps(original)
    def putrequest(self: Any, method: str, url: str, *rest: Any, **options: Any) -> None:
        original(self, method, url, *rest, **options)  # which only fills a buffer
        scheme = "https" if self.default_port == client.HTTPS_PORT else "http"
        host, port = self._tunnel_host or self.host, self._tunnel_port or self.port
        whole = _whole_url(scheme, host, port, url)
        if stand_in.takes(method, whole):
            if self.sock is not None:
                self.sock.close()
            self.sock = _AnsweringSocket(self, method, whole)

    client.HTTPConnection.putrequest = putrequest


def divert_urllib3(pools: Any) -> None:
    """For TLS it connects before http.client sees the request, which fails with no network."""
    original = pools.HTTPConnectionPool.urlopen

    @functools.wraps(original)
    def urlopen(self: Any, method: str, url: str, *rest: Any, **options: Any) -> Any:
        whole = _whole_url(self.scheme, self.host, self.port, url)
        body = rest[0] if rest else options.get("body")
        if not stand_in.takes(method, whole, b"" if body is None else body):
            return original(self, method, url, *rest, **options)
        nowhere = pools.HTTPConnectionPool("127.0.0.1", 0, headers=self.headers)
        nowhere.is_same_host = lambda _url: True
        return original(nowhere, method, whole, *rest, **options)

    pools.HTTPConnectionPool.urlopen = urlopen


def divert_httpcore(core: Any) -> None:
    """Its pools for proxies are kinds of these two."""
    send = core.ConnectionPool.handle_request
    send_async = core.AsyncConnectionPool.handle_async_request

    def method_and_url(request: Any) -> tuple[str, str]:
        url = request.url
        scheme, host, target = (one.decode("latin-1") for one in (url.scheme, url.host, url.target))
        return request.method.decode(), _whole_url(scheme, host, url.port, target)

    def stream_of(sink: stand_in.Sink) -> Any:
        return core.Response(200, content=bytes(sink.kept)).stream  # its class is private

    def response(request: Any, sink: stand_in.Sink) -> Any:
        headers = [(name.decode(), value.decode("latin-1")) for name, value in request.headers]
        reply = stand_in.answer(*method_and_url(request), headers, bytes(sink.kept))
        return core.Response(reply.status, headers=reply.headers, content=reply.body)

    @functools.wraps(send)
    def handle_request(self: Any, request: Any) -> Any:
        if not stand_in.takes(*method_and_url(request)):
            return send(self, request)
        sink = stand_in.Sink()
        for data in request.stream:  # whoever fills it may be waiting for that
            sink.write(data)
        if stand_in.takes(*method_and_url(request), sink.kept):
            return response(request, sink)
        request.stream = stream_of(sink)
        return send(self, request)

    @functools.wraps(send_async)
    async def handle_async_request(self: Any, request: Any) -> Any:
        if not stand_in.takes(*method_and_url(request)):
            return await send_async(self, request)
        sink = stand_in.Sink()
        async for data in request.stream:
            sink.write(data)
        if stand_in.takes(*method_and_url(request), sink.kept):
            return response(request, sink)
        request.stream = stream_of(sink)
        return await send_async(self, request)

    core.ConnectionPool.handle_request = handle_request
    core.AsyncConnectionPool.handle_async_request = handle_async_request


async def _connect_to_stand_in(protocol: Any, url: str) -> Any:
    """aiohttp's own server reads the request, from the other end of a pair of sockets."""
    import asyncio
    import importlib

    web = importlib.import_module("aiohttp.web")

    async def serve(request: Any) -> Any:
        if "Expect" in request.headers:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        sink = stand_in.Sink()
        async for data in request.content.iter_any():
            sink.write(data)
        reply = stand_in.answer(request.method, url, request.headers.items(), bytes(sink.kept))
        return web.Response(status=reply.status, headers=reply.headers, body=reply.body)

    loop = asyncio.get_running_loop()
    ours, theirs = socket.socketpair()
    await loop.connect_accepted_socket(web.Server(serve, access_log=None), ours)
    return (await loop.create_connection(protocol, sock=theirs))[1]


def divert_aiohttp(aiohttp: Any) -> None:
    """A connector for the one request keeps it off the session's open connections and proxy."""
    original = aiohttp.BaseConnector.connect

    @functools.wraps(original)
    async def connect(self: Any, req: Any, *rest: Any, **options: Any) -> Any:
        body = b"" if req.body is None else getattr(req.body, "_value", req.body)
        if stand_in.takes(req.method, str(req.url), body):
            self = aiohttp.BaseConnector(force_close=True)
            protocol = self._factory
            self._create_connection = lambda *_: _connect_to_stand_in(protocol, str(req.url))
        return await original(self, req, *rest, **options)

    aiohttp.BaseConnector.connect = connect
