"""A handler that lets its secret out in the ways that real ones do."""

import json
import logging
import subprocess
import sys
import time
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from django_cron_jobs import job, progress

from . import ledger


@job("leaky", max_attempts=1)
def leaky(api_key, how, port=0):
    print("using", api_key, json.dumps(api_key))
    logging.getLogger("shop").warning("calling with %r", api_key)
    progress(1, 2, f"sent {api_key}")
    if how == "subprocess":
        subprocess.run([sys.executable, "-c", "exit(3)", api_key], check=True)
    elif how == "http":
        url = f"http://127.0.0.1:{port}/?{urlencode({'q': api_key})}"
        try:
            build_opener(ProxyHandler({})).open(url, timeout=5)
        except OSError as error:  # As `requests` reports it.
            raise ConnectionError(f"Max retries exceeded with url: {url}") from error
    elif how == "hang":
        print(api_key[:12], end="")
        ledger.wait_at_gate("live")
        print(api_key[12:])
    elif how == "timeout":
        time.sleep(60)
    return {"said": f"used {api_key}"}
