"""Only a handler imports this."""

import threading

state = threading.local()
