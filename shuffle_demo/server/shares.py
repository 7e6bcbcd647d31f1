"""How a worker divides what it has, so that no client and no disk can use up what the others need."""

import os
from typing import NamedTuple

from shuffle_demo.server.settings import Settings

_OWN_DESCRIPTORS = 20  # the standard streams, the listener, the state directory and the event loop's
_MIN_THREADS, _MIN_THREADS_A_DISK = 16, 4  # they only wait
_MAX_KEPT = 5000  # over 2 MiB of objects; a large job leaves some thousands of maps on a node


class Shares(NamedTuple):
    """One worker's limits."""

    served: int  # connections, each of which finds a descriptor for its file
    sockets: int  # those served, and those being turned away or closed
    stalled: int  # responses that have begun, and wait for a disk that is set aside
    threads_a_disk: int
    files_a_disk: int
    kept_a_disk: int  # those of its files that may stay open between requests
    folders_a_disk: int  # jobs' directories that may


def share_out(settings: Settings, descriptors: int, disks: int, workers: int) -> Shares:
    """The shares of one of `workers` workers, which may open `descriptors` files."""
    descriptors -= _OWN_DESCRIPTORS + 3 * disks
    eighth = max(1, descriptors // 8)
    cached, for_threads, unserved = min(eighth, 256), min(eighth, 128), min(eighth, 1024)
    served = max(1, (descriptors - cached - for_threads - unserved) // 2)
    by_default = max(_MIN_THREADS, 2 * len(os.sched_getaffinity(0)), _MIN_THREADS_A_DISK * disks)
    files = served + cached
    return Shares(
        served=served,
        sockets=served + unserved,
        stalled=min(served, settings.max_connections // workers if settings.max_connections else served) // 2,
        threads_a_disk=max(1, (settings.max_threads or by_default) // disks),
        files_a_disk=max(2, files // disks),
        kept_a_disk=min(files // 2, _MAX_KEPT) // disks if settings.index_cache_bytes else 0,
        folders_a_disk=cached // disks,
    )
