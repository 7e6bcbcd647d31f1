"""The jobs that a worker has met lately. No registration, directory or file is trusted for long.

Everything is dropped together each LIFETIME, so an entry can never be refreshed from a stale one.
The event loop and the disk threads share this without a lock: a race costs one more open.
"""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NoReturn

from secureio import Policy, Reason, Refused, SecureIO
from shuffle_demo.store.directory import HeldDirectory
from shuffle_demo.store.job import CacheRoom, Job
from shuffle_demo.store.registration import Registration
from shuffle_demo.store.registry import Registry

# A change shows within LIFETIME + WATCH_INTERVAL, which must stay under the promised second.
LIFETIME = 0.5
WATCH_INTERVAL = 0.25
_MAX_POLICIES = 4096  # a node runs some hundreds of jobs at most

log = logging.getLogger("shuffle_demo")


class JobCache:
    def __init__(
        self,
        registry: Registry,
        disks: Sequence[HeldDirectory],
        gate: SecureIO,
        *,
        algorithm: str,
        labelled: bool,
        descriptors: int,
        index_bytes: int,
    ) -> None:
        self._registry, self._gate = registry, gate
        self._new_job = partial(Job, disks=disks, algorithm=algorithm, labelled=labelled)
        self._capacity = descriptors, index_bytes
        self._policies: dict[Registration, Policy] = {}
        self.clear()

    def clear(self) -> None:
        self._generation: tuple[dict[str, Job], CacheRoom] = {}, CacheRoom(*self._capacity)
        self._names: dict[int, str] | None = None
        self._expires = time.monotonic() + LIFETIME

    def expire(self, now: float) -> None:
        if now >= self._expires:
            self.clear()

    def job(self, job_id: str, *, wait: bool) -> Job | None:
        self.expire(time.monotonic())
        jobs, room = self._generation
        if job := jobs.get(job_id):
            return job
        registration = self._registry.get(job_id, wait=wait)
        if registration is None:
            return None
        policy = self._policy(registration, wait)
        jobs[job_id] = job = self._new_job(registration, policy, room=room)
        return job

    def _policy(self, registration: Registration, wait: bool) -> Policy:
        if policy := self._policies.get(registration):
            return policy
        if not wait:
            raise BlockingIOError  # looking a name up can wait for a directory service
        if len(self._policies) >= _MAX_POLICIES:
            self._policies.clear()
        self._policies[registration] = policy = self._gate.policy_for(registration.owner)
        return policy

    def explain(self, job: Job, refusal: Refused, *, wait: bool) -> str:
        """The refusal's message, with a registered user's name in place of the owner's number."""
        if refusal.reason is not Reason.OWNER:
            return str(refusal)
        if not wait:
            raise BlockingIOError
        self._policies.pop(job.registration, None)  # the user's account may have been made since
        names = self._names
        if names is None:
            names = {}
            with suppress(OSError):
                self._names = names = self._registry.names_by_uid()
        uid = refusal.actual
        return str(refusal).replace(f"Owner '{uid}'", f"Owner '{names.get(uid, uid)}'", 1)


def watch(directory: HeldDirectory) -> NoReturn:
    """Runs in a thread of its own for each directory, so that a disk that hangs delays no other."""
    usable = True
    while True:
        try:
            directory.refresh()
        except OSError as error:
            if usable:
                log.warning("%s is unusable for now: %s", directory.path, error)
            usable = False
        else:
            if not usable:
                log.warning("%s is usable again", directory.path)
            usable = True
        time.sleep(WATCH_INTERVAL)
