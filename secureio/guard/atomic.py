"""Replaces a file so that readers, and the disk after a crash, have the old content or the new."""

import errno
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

from secureio.guard import files, modes, syscalls
from secureio.guard.anchor import Anchor
from secureio.guard.errors import blaming
from secureio.guard.identity import ANY
from secureio.guard.policy import Policy
from secureio.guard.staging import Metadata, StagedFile
from secureio.guard.steps import ENTRY, LISTING, closing, parent_of, require_absent


@contextmanager
def atomic_write(
    anchor: Anchor,
    name: str,
    policy: Policy,
    metadata: Metadata,
    mode: str,
    encoding: str | None,
    errors: str | None,
    newline: str | None,
    *,
    overwrite: bool,
) -> Iterator[IO[Any]]:
    kind, flags = modes.parse(mode, -1, encoding, errors, newline)
    if kind not in "wx":
        raise ValueError(f"atomic_write starts from an empty file, so its mode has 'w' or 'x', not {mode!r}")
    overwrite = overwrite and kind == "w"
    path = anchor.show(name)
    with ExitStack() as stack:
        with anchor, blaming(path):
            parent, last = stack.enter_context(parent_of(anchor, name, LISTING))
            if name.endswith("/"):
                raise syscalls.error(errno.EISDIR)
            if overwrite:
                metadata = _judge_replaced(anchor, name, policy, metadata)
            else:
                require_absent(parent, last)
            staged = stack.enter_context(StagedFile(parent, flags, path))
            # A descriptor of its own, since callers such as GzipFile and TextIOWrapper may close it.
            file = files.wrap(os.dup(staged.fd), mode, -1, encoding, errors, newline)
        try:
            yield file
        except BaseException:
            with suppress(OSError, ValueError):  # the caller's error is the one to report
                file.close()
            raise
        with blaming(path):
            file.close()
            staged.set_metadata(metadata)
            os.fsync(staged.fd)
            staged.publish(last, overwrite=overwrite)
            os.fsync(parent)


def _judge_replaced(anchor: Anchor, name: str, policy: Policy, metadata: Metadata) -> Metadata:
    """Also keeps the old owner and group where the policy would refuse the caller's."""
    try:
        with closing(anchor.locate(name, ENTRY)) as fd:
            old = os.fstat(fd)
    except FileNotFoundError:
        return metadata
    policy.check(old, anchor.show(name))
    if metadata.uid == -1 and policy.owner is not ANY and syscalls.effective_uid() not in policy.owner:
        metadata = metadata._replace(uid=old.st_uid)
    if metadata.gid == -1 and policy.group is not ANY:
        metadata = metadata._replace(gid=old.st_gid)
    return metadata
