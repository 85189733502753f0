"""Stands for a limit on threads, which does not bind root."""

import threading


def refuse(thread):
    raise RuntimeError("can't start new thread")


threading.Thread.start = refuse
