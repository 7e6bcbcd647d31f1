"""What a worker's conversations share."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from shuffle_demo.server import counters
from shuffle_demo.server.channel import Channel, Result, Steps
from shuffle_demo.server.disk_threads import DiskThreads
from shuffle_demo.server.log import AccessLog
from shuffle_demo.server.responder import Responder
from shuffle_demo.server.settings import Settings


@dataclass(frozen=True)
class Services:
    settings: Settings
    responder: Responder
    disk_threads: DiskThreads
    log: AccessLog
    row: memoryview

    def from_disk(self, channel: Channel, action: Callable[..., Result], *arguments: Any) -> Steps[Result]:
        """Tries `action` on the event loop, and again in a thread if it would have to wait."""
        try:
            return action(*arguments, wait=False)
        except BlockingIOError:
            self.row[counters.DISK_WAITS] += 1
        channel.deadline = time.monotonic() + self.settings.send_timeout
        future = self.disk_threads.submit(partial(action, *arguments, wait=True))
        try:
            yield future
            return future.result()
        finally:
            del future  # with its exception it would make a cycle, which would keep descriptors open
