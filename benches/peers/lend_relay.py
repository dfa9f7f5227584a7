"""A service that only tells where its relay is, so that pgbench can go through that."""

import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

PSQL, URL_FILE = sys.argv[1], Path(sys.argv[2])


class Handler(BaseHTTPRequestHandler):
    answered = 0

    def do_GET(self) -> None:
        Handler.answered += 1
        # The first is the dry run. With the second, the relay starts to keep figures.
        if Handler.answered == 1:
            subprocess.run([PSQL, "--no-psqlrc", "-c", "SELECT 1"], check=True)
        elif Handler.answered == 2:
            URL_FILE.write_text(os.environ["DATABASE_URL"])
        self.send_response(204)
        self.end_headers()


HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
