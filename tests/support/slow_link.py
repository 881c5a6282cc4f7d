"""A relay on loopback that carries a limited number of bytes a second towards a server."""

import contextlib
import socket
import threading
import time


@contextlib.contextmanager
def slow_link(port, bytes_per_second):
    """Gives the port to connect to in that one's place."""

    def relay(source, target, rate):
        with contextlib.suppress(OSError):
            while data := source.recv(16_384):
                time.sleep(len(data) / rate)
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def accept(listener):
        with contextlib.suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for end in (near, far):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                for ends in ((near, far, bytes_per_second), (far, near, float("inf"))):
                    threading.Thread(target=relay, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, args=(listener,), daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)
