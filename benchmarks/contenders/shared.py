"""The job that every contender is given: `python CONTENDER.py URL STEPS`."""

import http.client
import json
import sys
from urllib.parse import urlsplit

URL, STEPS = sys.argv[1], int(sys.argv[2])
BASE_URL = f"{URL}/v1"
TASK = "Look up each key."
_connection = http.client.HTTPConnection(urlsplit(URL).netloc)


def lookup(key: str) -> str:
    """Look up a key.

    Args:
        key: The key to look up.
    """
    # The standard library on a kept connection is the cheapest way that a framework's tool can make its call.
    _connection.request("POST", "/lookup", json.dumps({"key": key}), {"Content-Type": "application/json"})
    return _connection.getresponse().read().decode()
