"""viewer.py SOCKET: viewer.c in Python. Prints each frame's number and MD5, with no copy."""
import contextlib
import hashlib
import socket
import struct
import sys

import slabd


def main(path: str) -> None:
    producer = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    producer.connect(path)
    cache = slabd.connect().open("broadcast")
    producer.send(struct.pack("Q", cache.peer))

    while announcement := producer.recv(16):
        number, handle = struct.unpack("QQ", announcement)
        with cache.borrow(handle) as frame:
            digest = hashlib.md5(frame)  # type: ignore[arg-type]  # buffers are typed from 3.12
        print(number, digest.hexdigest(), flush=True)
        with contextlib.suppress(BrokenPipeError):  # the producer has sent its last
            producer.send(b"\0")


if __name__ == "__main__":
    main(sys.argv[1])
