"""A STAMP reflector made of scapy's layers, which holds each request for a while.

    reflector.py ADDRESS PORT SECONDS stamp|light

As "light" it sends TWAMP Light's 41 bytes and counts its own replies. Its clock is a day
ahead and runs 100 ppm fast.
"""
import socket
import sys
import time
from decimal import Decimal

from scapy.contrib.stamp import STAMPSessionReflectorTestUnauthenticated as Reply
from scapy.contrib.stamp import STAMPSessionSenderTestUnauthenticated as Request

address, port, hold, light = sys.argv[1], int(sys.argv[2]), float(sys.argv[3]), sys.argv[4] == "light"
began = time.monotonic_ns()


def now():
    """Returns NTP's 64 bits."""
    elapsed = Decimal(time.monotonic_ns() - began) / 10**9
    return int((3_900_086_400 + elapsed * Decimal("1.0001")) * 2**32)


server = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM)
server.bind((address, port))
print("Listening", flush=True)
replies = {}
while True:
    data, sender = server.recvfrom(65536)
    received = now()
    request = Request(data[:44])
    if request.mbz != 0 or request.err_estimate.multiplier == 0:
        continue
    count = replies[sender] = replies.get(sender, -1) + 1
    reply = Reply(seq=count if light else request.seq, ssid=request.ssid, seq_sender=request.seq,
                  err_estimate_sender=request.err_estimate)
    reply.fields.update(ts_rx=received, ts_sender=request.getfieldval("ts"))
    time.sleep(hold)
    packet = bytearray(bytes(reply) + data[44:])
    packet[4:12] = now().to_bytes(8, "big")  # last, since building the packet takes long
    server.sendto(packet[:41] if light else packet, sender)
