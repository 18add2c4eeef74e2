"""python decode.py PACKAGE URL FRAMES: prints the CPU seconds that decoding that many frames takes."""

import sys
import time
from itertools import islice


def events(name, url):
    if name == "opencode-ai":
        from opencode_ai import Opencode

        return Opencode(base_url=url).event.list()
    if name == "opencode-client-python":
        from opencode_client import OpenCodeClient

        return OpenCodeClient(url).server.stream_events().__enter__().iter_events()
    from opencode import Opencode

    return Opencode(base_url=url).event.subscribe()


if __name__ == "__main__":
    name, url, frames = sys.argv[1:]
    stream = events(name, url)
    before = time.process_time()
    assert sum(1 for _ in islice(stream, int(frames))) == int(frames)
    print(time.process_time() - before)
