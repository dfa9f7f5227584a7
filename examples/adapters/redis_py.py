"""An adapter for redis-py's Lock. It serves one client, so it can simply block."""

import json
import os
import sys

import redis
from redis.lock import Lock

server = redis.Redis.from_url(os.environ["LOCKBENCH_REDIS"])
held: list[Lock] = []

for line in sys.stdin:
    request = json.loads(line)
    reply: dict[str, object] = {"id": request["id"], "ok": True}
    try:
        if request["call"] == "acquire":
            lease, wait = request["lease_ms"] / 1e3, request["wait_ms"] / 1e3 / len(request["names"])
            for name in request["names"]:
                held.append(server.lock(name, lease, sleep=0.005, blocking_timeout=wait))
                if not held[-1].acquire():
                    held.pop()
                    reply["ok"] = False
                    break
        if request["call"] == "renew":
            reply["ok"] = all(lock.reacquire() for lock in held)
        elif request["call"] == "release" or not reply["ok"]:
            while held:
                held.pop().release()
    except redis.exceptions.LockError:  # The lease had run out.
        reply["ok"] = False
        held.clear()
    except redis.RedisError as error:
        reply = {"id": request["id"], "error": str(error)}
        held.clear()
    print(json.dumps(reply), flush=True)
