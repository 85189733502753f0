"""A loopback proxy that puts network faults between a client and its database.

with Proxy(database_url) as proxy:
    worker = start_worker(proxy.url)
    lost = proxy.lose_answer(after=b"INSERT INTO")
    assert lost.wait(30)
"""

import re
import socket
import socketserver
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.servers.base import HOST, at_port

# In both protocols the statement follows a binary header and ends the message. That tells it
# from READ COMMITTED, from SET autocommit and from the word in a payload.
COMMIT = re.compile(rb"[\x00-\x1f]COMMIT\x00?\Z", re.IGNORECASE)

# The proxy reads what clients send, so its URL asks the driver for plain text.
NO_TLS = {
    "postgres": {"sslmode": "disable", "gssencmode": "disable"},
    "mysql": {"ssl_disabled": "1"} if find_spec("pymysql") else {"ssl_mode": "DISABLED"},
}


@dataclass
class Trap:
    marker: bytes
    autocommits: bool
    sprung: threading.Event = field(default_factory=threading.Event)


class Proxy:
    """Forwards connections made to `.url` to the server at `url`, until told otherwise."""

    def __init__(self, url):
        target = urlsplit(url)
        protocol = "mysql" if target.scheme == "mysql" else "postgres"
        self.target = (target.hostname, target.port or (3306 if protocol == "mysql" else 5432))
        self.flowing = threading.Event()
        self.flowing.set()
        self.lock = threading.Lock()
        self.links = set()
        self.trap = None
        self.freezes_at = None  # Bytes from a client.
        self.closed = False
        self.listener = Listener(self)
        self.port = self.listener.server_address[1]
        query = urlencode(dict(parse_qsl(target.query)) | NO_TLS[protocol], safe="/")
        self.url = at_port(target._replace(query=query).geturl(), self.port)

    def __enter__(self):
        threading.Thread(target=self.listener.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.listener.shutdown()
        self.closed = True
        self.cut()
        self.thaw()
        self.listener.server_close()

    def freeze(self):
        """Go silent: accept connections and hold their bytes, but forward nothing either way."""
        self.flowing.clear()

    def thaw(self):
        """Deliver what was held, and carry on."""
        self.flowing.set()

    def cut(self):
        """Drop every open connection, with any bytes held. New ones are still accepted."""
        with self.lock:
            for link in self.links:
                link.drop()

    def lose_answer(self, *, after, autocommits=False):
        """Let one COMMIT succeed, and drop its connection before the client hears so.

        It is the first COMMIT on a connection that, from now on, has sent the bytes `after`.
        With `autocommits`, it is the statement that holds those bytes, because no COMMIT follows.
        Returns an event, which is set once the server has answered and the client is cut off.
        """
        self.trap = trap = Trap(after, autocommits)
        return trap.sprung

    def take(self, trap):
        """Disarm `trap`. True for just one of the connections that race for it."""
        with self.lock:
            if self.trap is not trap:
                return False
            self.trap = None
            return True

    def relay(self, client):
        with suppress(OSError), socket.create_connection(self.target) as server:
            link = Link(self, client, server)
            with self.lock:
                self.links.add(link)
            try:
                if not self.closed:
                    link.run()
            finally:
                with self.lock:
                    self.links.remove(link)


class Listener(socketserver.ThreadingTCPServer):
    request_queue_size = 128

    def __init__(self, proxy):
        super().__init__((HOST, 0), lambda client, address, listener: proxy.relay(client))


class Link:
    """One client's connection and its twin to the server, with a thread for each direction."""

    def __init__(self, proxy, client, server):
        self.proxy = proxy
        self.client = client
        self.server = server
        self.marked_by = None  # The trap whose marker this client has sent.
        self.caught_by = None  # The trap that gets the server's next answer.

    def run(self):
        for end in (self.client, self.server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        answers = threading.Thread(target=self.forward_answers)
        answers.start()
        self.forward_requests()
        answers.join()

    def forward_requests(self):
        tail = b""  # A marker or a COMMIT may straddle two reads.
        with suppress(OSError):
            while data := self.receive(self.client):
                if trap := self.proxy.trap:
                    seen = tail + data
                    tail = seen[-len(trap.marker) - 16 :]
                    self.watch(trap, seen)
                else:
                    tail = b""
                if (marker := self.proxy.freezes_at) and marker in data:
                    self.proxy.freeze()
                self.server.sendall(data)
        self.drop()

    def watch(self, trap, seen):
        if trap.marker in seen:
            self.marked_by = trap
        commits = trap.autocommits or COMMIT.search(seen)
        if self.marked_by is trap and commits and self.proxy.take(trap):
            self.caught_by = trap

    def forward_answers(self):
        with suppress(OSError):
            while data := self.receive(self.server):
                if self.caught_by:
                    self.drop()
                    self.caught_by.sprung.set()
                    return
                self.client.sendall(data)
        self.drop()

    def receive(self, end):
        try:
            return end.recv(65536)
        finally:
            self.proxy.flowing.wait()  # A frozen network hides a hang-up too.

    def drop(self):
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
