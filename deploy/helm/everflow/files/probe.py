"""Succeeds if the Dask process at PORT greets a new connection, which takes its event loop."""

import os
import socket
import ssl
import sys

connection = socket.create_connection((os.environ["POD_IP"], int(sys.argv[1])))
if authority := os.environ.get("EVERFLOW_TLS_CA"):
    context = ssl.create_default_context(cafile=authority)
    context.check_hostname = False  # as in Dask, whose peers go by address
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.load_cert_chain(os.environ["EVERFLOW_TLS_CERT"], os.environ["EVERFLOW_TLS_KEY"])
    connection = context.wrap_socket(connection)
with connection:
    sys.exit(0 if connection.recv(1 << 16) else "The connection was closed.")
