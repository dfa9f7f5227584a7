"""A shop whose first argument chooses its driver and its way of guarding the stock."""

import contextlib
import json
import os
import socketserver
import sys
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import unquote, urlparse

MODES = set(sys.argv[1].split(","))
URL = os.environ["DATABASE_URL"]
LOCAL = threading.local()
IN_PROCESS = threading.Lock()
HAS_CANCELLED = threading.Event()


def connect() -> Any:
    if URL.startswith("mysql"):
        import pymysql  # type: ignore[import-untyped]

        parts = urlparse(URL)
        login = {"user": parts.username, "password": unquote(parts.password or ""), "database": parts.path[1:]}
        return pymysql.connect(host="127.0.0.1", port=parts.port, **login)
    import psycopg

    return psycopg.connect(
        URL,
        dbname="postgres" if "elsewhere" in MODES else None,
        sslmode="require" if "tls" in MODES else None,
        autocommit="autocommit" in MODES,
        prepare_threshold=0 if "prepared" in MODES else None,
        cursor_factory=psycopg.ClientCursor if "simple" in MODES else None,
    )


@contextlib.contextmanager
def guard() -> Iterator[None]:
    if "REDIS_URL" not in os.environ:
        with IN_PROCESS if "local-lock" in MODES else contextlib.nullcontext():
            yield
        return
    import redis

    if not hasattr(LOCAL, "redis"):
        LOCAL.redis = redis.Redis.from_url(os.environ["REDIS_URL"])
    with LOCAL.redis.lock("stock", timeout=30, sleep=0.002):
        yield


def strain(database: Any) -> None:
    """Sends a COPY each way, a large result, an error within a pipeline, and a cancel request."""
    import psycopg

    cursor = database.cursor()
    cursor.execute("CREATE TEMP TABLE IF NOT EXISTS scratch (n INT)")
    with cursor.copy("COPY scratch FROM STDIN") as copy:
        copy.write("1\n" * 9)
    with cursor.copy("COPY (SELECT repeat('x', 900000) FROM scratch LIMIT 2) TO STDOUT") as copy:
        assert sum(len(part) for part in copy) == 1_800_002
    database.rollback()
    with contextlib.suppress(psycopg.errors.DivisionByZero), database.pipeline():
        cursor.execute("SELECT 1 / 0")
        cursor.execute("SELECT 2")
    database.rollback()
    if not HAS_CANCELLED.is_set():
        HAS_CANCELLED.set()
        threading.Timer(0.5, database.cancel).start()
        with contextlib.suppress(psycopg.errors.QueryCanceled):
            cursor.execute("SELECT pg_sleep(60)")
        database.rollback()


def buy(database: Any, product: int) -> int:
    cursor = database.cursor()
    if "autocommit" in MODES:
        cursor.execute("INSERT INTO sales SELECT %s WHERE NOT EXISTS (SELECT 1 FROM sales)", [product])
        return 201
    with guard():
        with database.pipeline() if "pipelined" in MODES else contextlib.nullcontext():
            cursor.execute("SELECT stock, owner FROM products WHERE id = %s", [product])
            stock = cursor.fetchone()[0]
            cursor.execute("UPDATE products SET stock = %s WHERE id = %s", [stock - 1, product])
        if "early-unlock" not in MODES:
            database.commit()
    database.commit()
    return 201


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, status: int, body: object) -> None:
        data = json.dumps(body).encode()
        self.send_response_only(status)
        self.send_header("Set-Cookie", "session=open; Path=/")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self) -> None:
        self.answer(200, {"basket": "a/b c"})

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        has_session = self.path == "/buy/a%2Fb%20c" and self.headers["Cookie"] == "session=open"
        if not has_session and self.headers["Authorization"] != "Bearer s3cret":
            return self.answer(401, "log in first")
        if "no-sql" in MODES:
            return self.answer(200, "done")
        try:
            if not hasattr(LOCAL, "database"):
                LOCAL.database = connect()
            if "strain" in MODES:
                strain(LOCAL.database)
            self.answer(buy(LOCAL.database, body["product"]), "done")
        except Exception as error:  # noqa: BLE001
            if hasattr(LOCAL, "database"):
                LOCAL.database.rollback()
            self.answer(500, str(error))


assert "OTHER_URL" not in os.environ
socketserver.ThreadingTCPServer.allow_reuse_address = True
socketserver.ThreadingTCPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
