"""Runs a script, and ends it if it looks for any host but this one, as telemetry would."""

import os
import runpy
import sys


def refuse_other_hosts(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        print(f"the client looked for {arguments[0]}", file=sys.stderr, flush=True)
        os._exit(1)  # An exception would be swallowed.


sys.addaudithook(refuse_other_hosts)
runpy.run_path(sys.argv[1], run_name="__main__")
