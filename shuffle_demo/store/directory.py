"""A configured directory, held open, that follows its path when a disk goes away or comes back."""

import errno
import os

from secureio import ANY, Policy, Refused, Root


def open_configured(path: str, policy: Policy | None = None) -> Root:
    """Trusts root's and the service's own links on the way to `path`, and none below it."""
    return Root(path, policy or Policy(owner=ANY), link_owners=[os.geteuid()])


class HeldDirectory:
    def __init__(self, path: str) -> None:
        self.path = path
        self._root: Root | None = None

    def _open(self) -> Root:
        return open_configured(self.path)

    def root(self, *, wait: bool) -> Root:
        """Without `wait`, a directory that was missing at the last look is still missing."""
        if root := self._root:
            return root
        if not wait:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.path)
        try:
            self._root = root = self._open()
        except Refused as refusal:  # the operator's trouble, not a verdict on any job's file
            raise OSError(errno.EIO, str(refusal)) from None
        return root

    def refresh(self) -> None:
        """Raises OSError while the directory is unusable. A Root that is let go closes with its last user."""
        held = self._root
        try:
            if not (held and os.path.samestat(os.stat(self.path), os.fstat(held.fileno()))):
                self._root = self._open()
        except OSError:
            self._root = None
            raise
