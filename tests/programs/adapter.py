"""An adapter that locks files, and misbehaves in the way that its argument names."""

import fcntl
import json
import os
import subprocess
import sys
import time
from typing import TextIO

manner = sys.argv[1]
held: list[TextIO] = []

if manner == "forks":
    child = subprocess.Popen(["sleep", "600"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    with open("pids", "a") as pids:
        print(os.getpid(), child.pid, file=pids)

for line in sys.stdin:
    request = json.loads(line)
    if request["call"] == "acquire":
        if manner == "exits":
            sys.exit(f"gave up on {os.environ.get('LOCKBENCH_GRPC')}")
        if manner == "hangs":
            print("waiting for ever", file=sys.stderr, flush=True)
            time.sleep(600)
        if manner == "chatters":
            print("connected!", flush=True)
        if manner == "logs":
            print("x" * 100_000, file=sys.stderr)
        while manner == "floods":
            sys.stdout.write("x" * 4096)
        if manner == "fails":
            print(json.dumps({"id": request["id"], "error": "no route to the lock"}), flush=True)
            continue
        locked = {"cheats": 0, "locks-the-first": 1}.get(manner)
        for name in request["names"][:locked]:
            held.append(open(name, "w"))  # noqa: SIM115
            fcntl.flock(held[-1], fcntl.LOCK_EX)
    if request["call"] == "release":
        while held:
            held.pop().close()
    print(json.dumps({"id": request["id"], "ok": True, "further": "field"}), flush=True)
