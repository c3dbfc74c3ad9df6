"""A webhook's receiver that costs as little as it can. Each request's body is its task's time.

`GET /lateness` returns how late each request so far was.
"""

import asyncio
import json
import sys
import time

_lateness_ms = []


class _Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self._transport, self._data = transport, b""

    def data_received(self, data):
        self._data += data
        if self._data.startswith(b"GET"):
            self._answer(json.dumps(_lateness_ms).encode())
        elif self._data.endswith(b"]"):
            due_ms = json.loads(self._data.rpartition(b"\r\n")[2])[0]
            _lateness_ms.append(time.time() * 1000 - due_ms)
            self._answer(b"")

    def _answer(self, body):
        self._data = b""
        self._transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))


async def _serve(port):
    server = await asyncio.get_running_loop().create_server(_Connection, "127.0.0.1", port, backlog=1_024)
    print("Listening", flush=True)
    await server.serve_forever()


asyncio.run(_serve(int(sys.argv[1])))
