"""Hosts in network namespaces, and the faults of the links between them.

Each host has one link, to a router. This process moves into the router's namespace, which has no link to the machine's
own network, so nothing in a run can reach any other address.
"""

import contextlib
import ctypes
import fcntl
import heapq
import os
import select
import shutil
import socket
import struct
import subprocess
import sys
import threading
import time
from pathlib import Path
from random import Random
from typing import NamedTuple

_CLONE_NEWNET = 0x40000000
_TUNSETIFF, _IFF_TUN_NO_PI = 0x400454CA, 0x1001
_DETOUR, _DETOUR_TABLE = "detour", 100


class Host(NamedTuple):
    """Without a namespace, it is this machine."""

    address: str = "127.0.0.1"
    namespace: str | None = None
    link: str | None = None

    @contextlib.contextmanager
    def entered(self):
        """Within it, this thread and whatever it starts are on that host."""
        if self.namespace is None:
            yield
            return
        with Path("/proc/thread-self/ns/net").open() as here, Path("/run/netns", self.namespace).open() as there:
            _enter(there)
            try:
                yield
            finally:
                _enter(here)


class Loopback(contextlib.ExitStack):
    """No network: every host is this machine."""

    def add_host(self):
        return Host()


class Network(contextlib.ExitStack):
    """Enter it before any thread starts. Packets of a link that is impaired take a detour through this process.

    That needs no netem, which not every kernel has.
    """

    @staticmethod
    def why_impossible():
        if sys.platform != "linux" or os.geteuid() != 0:
            return "network namespaces need Linux and root"
        return None if shutil.which("ip") else "network namespaces need the package iproute2"

    def __init__(self, seed):
        super().__init__()
        self._chance = Random(f"network {seed}")
        self._count = 0
        self._harms = {}

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.push(super().__enter__())
            self.enter_context(Host(namespace=self._new_namespace()).entered())
            for setting, value in {"ip_forward": 1, "conf/all/rp_filter": 0, "conf/default/rp_filter": 0}.items():
                Path("/proc/sys/net/ipv4", setting).write_text(str(value))
            self._open_detour()
            stack.pop_all()
        return self

    def add_host(self):
        namespace = self._new_namespace()
        subnet, link = f"10.77.{self._count}", f"link{self._count}"
        _ip(f"link add {link} type veth peer name eth0 netns {namespace}")
        for where, device, last in (("", link, 1), (f"-n {namespace}", "eth0", 2)):
            _ip(f"{where} address add {subnet}.{last}/24 dev {device}")
            _ip(f"{where} link set {device} up")
        _ip(f"-n {namespace} route add default via {subnet}.1")
        return Host(f"{subnet}.2", namespace, link)

    @contextlib.contextmanager
    def impaired(self, ways, loss=0.0, delay_s=0.0):
        """Each way is from one host to another. `loss` is the share of its packets that are dropped."""
        with contextlib.ExitStack() as mend:
            for source, sink in ways:
                rule = f"from {source.address} to {sink.address} iif {source.link} lookup {_DETOUR_TABLE}"
                way = socket.inet_aton(source.address) + socket.inet_aton(sink.address)
                self._harms.setdefault(way, []).append((loss, delay_s))
                mend.callback(self._harms[way].remove, (loss, delay_s))
                _ip(f"rule add {rule}")
                mend.callback(_ip, f"rule del {rule}")
            yield

    def _new_namespace(self):
        self._count += 1
        _ip(f"netns add {(name := f'dueline-{os.getpid()}-{self._count}')}")
        self.callback(_ip, f"netns delete {name}")
        _ip(f"-n {name} link set lo up")
        return name

    def _open_detour(self):
        device, done = os.open("/dev/net/tun", os.O_RDWR), threading.Event()
        self.callback(os.close, device)
        fcntl.ioctl(device, _TUNSETIFF, struct.pack("16sH22x", _DETOUR.encode(), _IFF_TUN_NO_PI))
        _ip(f"link set {_DETOUR} txqueuelen 10000 up")
        _ip(f"route add default dev {_DETOUR} table {_DETOUR_TABLE}")
        carrying = threading.Thread(target=self._carry, args=(device, done), name="detour")
        carrying.start()
        self.callback(carrying.join)
        self.callback(done.set)

    def _carry(self, device, done):
        under_way = []
        while not done.is_set():
            while under_way and under_way[0][0] <= time.monotonic():
                os.write(device, heapq.heappop(under_way)[1])
            wait_s = max(0, under_way[0][0] - time.monotonic()) if under_way else 0.1
            if select.select([device], [], [], wait_s)[0]:
                packet = os.read(device, 2**16)
                harms = list(self._harms.get(packet[12:20], ()))  # An IPv4 header has its two addresses there.
                if all(self._chance.random() >= loss for loss, _ in harms):
                    heapq.heappush(under_way, (time.monotonic() + sum(delay_s for _, delay_s in harms), packet))


def both_ways(host, others):
    return [way for other in others if other != host for way in ((host, other), (other, host))]


def _enter(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), f"cannot enter {namespace.name}")


def _ip(words):
    subprocess.run(["ip", *words.split()], check=True)
