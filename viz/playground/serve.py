"""Serves the built playground to this machine only."""

import argparse
import contextlib
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import ClassVar


class Handler(SimpleHTTPRequestHandler):
    # Windows may call a script plain text, which a browser refuses to run as a module.
    extensions_map: ClassVar = {".js": "text/javascript", ".wasm": "application/wasm"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).with_name("dist"))
    parser.add_argument("--port", type=int, default=8000, help="0 takes any that is free")
    options = parser.parse_args()
    if not (options.folder / "index.html").is_file():
        sys.exit(f"{options.folder} holds no playground. Run build.py first.")
    handler = partial(Handler, directory=str(options.folder))
    try:
        server = ThreadingHTTPServer(("127.0.0.1", options.port), handler)
    except OSError as error:
        sys.exit(f"Port {options.port} cannot be used: {error.strerror}. Give another --port.")
    print(f"Open http://127.0.0.1:{server.server_port}/ and press Ctrl-C to stop.", flush=True)
    with server, contextlib.suppress(KeyboardInterrupt):
        server.serve_forever()
