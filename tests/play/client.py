"""Speaks the page's side of the protocol, without a browser."""

import asyncio
import io
from contextlib import contextmanager

import aiohttp
import numpy as np
from PIL import Image

from tests.play.harness import PATIENCE


class Client:
    def __init__(self, url, run, http):
        self.url, self._run, self._http = url, run, http

    def request(self, path="", method="GET", **options):
        """The status and the body."""

        async def fetch():
            async with self._http.request(method, self.url + path, **options) as response:
                return response.status, await response.read()

        return self._run(fetch())

    def upload(self, data, **options):
        return self.request("picture", "POST", data=io.BytesIO(data), **options)

    def connect(self, query="", **options):
        async def connect():
            return await self._http.ws_connect(f"{self.url}stream{query}", **options)

        return Stream(self._run(connect()), self._run)


class Stream:
    def __init__(self, socket, run):
        self._socket, self._run = socket, run
        self.state = self.still = None
        self._chunks = []

    def send(self, type, **fields):
        self._run(self._socket.send_json({"type": type, **fields}))

    def chunk(self):
        """The frames of the next chunk."""
        while not self._chunks:
            self._receive()
        return self._chunks.pop(0)

    def more(self):
        self.send("more")
        return self.chunk()

    def wait(self, condition):
        """The first state that meets it."""
        while not (self.state and condition(self.state)):
            self._receive()
        return self.state

    def close_code(self):
        while not self._socket.closed:
            self._run(self._socket.receive(PATIENCE))
        return self._socket.close_code

    def close(self):
        self._run(self._socket.close())

    def _receive(self):
        message = self._run(self._socket.receive_json(timeout=PATIENCE))
        if message["type"] == "state":
            self.state = message
        elif message["type"] == "still":
            self.still = self._picture()
        else:
            self._chunks.append(np.stack([self._picture() for _ in range(message["frames"])]))

    def _picture(self):
        return np.array(Image.open(io.BytesIO(self._run(self._socket.receive_bytes(timeout=PATIENCE)))))


@contextmanager
def client_of(url):
    async def opened():
        return aiohttp.ClientSession()

    with asyncio.Runner() as runner:
        http = runner.run(opened())
        try:
            yield Client(url, runner.run, http)
        finally:
            runner.run(http.close())
