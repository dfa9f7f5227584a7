"""A small shop. POST /buy/PRODUCT?n=COUNT answers 200, or 409 if too little is left."""

import os
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import psycopg

PRICING_SECONDS = 0.002


def buy(database: psycopg.Connection[tuple[int]], product: int, count: int) -> HTTPStatus:
    with database.transaction():
        query = "SELECT stock FROM products WHERE id = %s FOR UPDATE"
        row = database.execute(query, [product]).fetchone()
        if row is None or row[0] < count:
            return HTTPStatus.CONFLICT
        time.sleep(PRICING_SECONDS)
        database.execute("UPDATE products SET stock = %s WHERE id = %s", [row[0] - count, product])
    return HTTPStatus.OK


class Shop(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    database: psycopg.Connection[tuple[int]]

    def handle(self) -> None:
        with psycopg.connect(os.environ["LOCKBENCH_POSTGRES"], autocommit=True) as self.database:
            super().handle()

    def do_POST(self) -> None:
        url = urlsplit(self.path)
        product, count = int(url.path.removeprefix("/buy/")), int(parse_qs(url.query)["n"][0])
        self.send_response_only(buy(self.database, product, count))
        self.send_header("Content-Length", "0")
        self.end_headers()


ThreadingHTTPServer.request_queue_size = 128
ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Shop).serve_forever()
