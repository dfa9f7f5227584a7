"""A service with counters in memory. It misbehaves in the way that its argument names."""

import json
import os
import ssl
import sys
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

manner = sys.argv[1]
counters: Counter[str] = Counter()
seen: set[int] = set()
lock = threading.Lock()


class Service(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, status: int, body: str = "") -> None:
        self.send_response_only(status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self) -> None:
        self.answer(200, str(counters[unquote(self.path[1:])]))

    def do_POST(self) -> None:
        order = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if manner == "exits":
            print(f"bad token {self.headers['Authorization']}", file=sys.stderr, flush=True)
            os._exit(1)
        if manner == "hangs":
            time.sleep(600)
        with open("requests", "a") as log:
            print(os.environ["PORT"], self.client_address[1], self.headers["Authorization"], file=log)
        with lock:
            is_new = order["id"] not in seen
            seen.add(order["id"])
            is_odd = order["id"] % 2 == 1
            if manner == "sheds" and is_new:
                return self.answer(503)
            if manner == "refuses" and order["id"] % 10 != 0:
                return self.answer(409)
            if not (manner == "forgets" and is_odd):
                counters[str(order["key"])] += 1
        with open("ids", "a") as ids:
            print(order["id"], file=ids)
        if manner in ("creates", "gateway") and is_new:
            self.answer(201 if manner == "creates" else 503)
        elif manner == "hangs-up" and is_odd:
            self.close_connection = True
        else:
            self.answer(307 if manner == "redirects" and is_odd else 200)


server = ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Service)
if manner == "tls":
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[2], sys.argv[3])
    server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
