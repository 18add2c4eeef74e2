"""Serves frames from another process, one HTTP chunk each, at a cost too small to hold the reader back."""

import multiprocessing
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
STAMP = b"@" * 19


@contextmanager
def serving(frames: list[bytes], pause: float = 0) -> Iterator[str]:
    """Every request gets all the frames. With a pause they go singly, with the time in place of `STAMP`."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("fork").Process(target=_serve, args=(listener, frames, pause))
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.kill()
            process.join()


def _serve(listener: socket.socket, frames: list[bytes], pause: float) -> None:
    chunks = [b"%x\r\n%s\r\n" % (len(frame), frame) for frame in frames]
    chunks = chunks if pause else [b"".join(chunks)]
    while True:
        with listener.accept()[0] as client, suppress(ConnectionError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.recv(65536)
            client.sendall(_HEAD)
            for chunk in chunks:
                time.sleep(pause)
                client.sendall(chunk.replace(STAMP, b"%019d" % time.monotonic_ns()) if pause else chunk)
            client.sendall(b"0\r\n\r\n")
