"""The root certificates that an HTTPS endpoint is checked against. Reading them takes about 50 ms."""

import importlib
import os
import ssl
import sys
from functools import cache

lazy import truststore


@cache
def roots() -> ssl.SSLContext:
    if sys.platform == "darwin":  # python.org's Python has no roots of its own there
        # On Linux, truststore would read them again for each connection.
        context: ssl.SSLContext = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    else:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()
    context.set_alpn_protocols(["http/1.1"])
    return context


def import_aiohttp_without_roots() -> None:
    """Importing aiohttp reads them twice, for defaults that the pipe does not use."""
    if "fusion_pipe.cli" not in sys.modules:  # a program that uses the library may need those defaults
        return
    own = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    try:
        importlib.import_module("aiohttp")
    finally:
        if own is None:
            del os.environ["SSL_CERT_FILE"]
        else:
            os.environ["SSL_CERT_FILE"] = own
