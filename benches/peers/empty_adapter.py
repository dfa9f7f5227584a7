"""An adapter that grants everything at once."""

import json
import sys

for line in sys.stdin:
    print(json.dumps({"id": json.loads(line)["id"], "ok": True}), flush=True)
