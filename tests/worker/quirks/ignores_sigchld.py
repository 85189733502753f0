"""A project that has the system reap its subprocesses."""

import signal

signal.signal(signal.SIGCHLD, signal.SIG_IGN)
