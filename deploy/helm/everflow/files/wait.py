"""Waits until each HOST:PORT accepts connections, so that a slow server costs the workers no restart."""

import socket
import sys
import time

for address in sys.argv[1:]:
    host, _, port = address.rpartition(":")
    print(f"Waiting for {address}", flush=True)
    while True:
        try:
            socket.create_connection((host, int(port)), timeout=5).close()
            break
        except OSError:
            time.sleep(1)
