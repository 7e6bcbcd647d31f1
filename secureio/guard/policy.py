"""The verdict on a file: a function of its stat and the policy, which touches no path."""

import os
import stat
from dataclasses import dataclass, field
from typing import final

from secureio.guard.errors import Reason, Refused, refusal
from secureio.guard.identity import ANY, Anyone, Ids, Principals, name_of, unmapped_note

TYPE_NAMES = {
    stat.S_IFREG: "regular file",
    stat.S_IFDIR: "directory",
    stat.S_IFLNK: "symbolic link",
    stat.S_IFIFO: "FIFO",
    stat.S_IFSOCK: "socket",
    stat.S_IFCHR: "character device",
    stat.S_IFBLK: "block device",
}


@final
@dataclass(frozen=True, init=False)
class Policy:
    """What a file must be like to be opened, and whether the way to it may hold links or mounts."""

    owner: frozenset[int] | Anyone
    group: frozenset[int] | Anyone
    max_mode: int
    hardlinks: bool
    symlinks: bool
    mounts: bool
    hint: str = field(compare=False, repr=False)
    _owners: Ids = field(init=False, compare=False, repr=False)
    _groups: Ids = field(init=False, compare=False, repr=False)

    def __init__(
        self,
        *,
        owner: Principals,
        group: Principals = ANY,
        max_mode: int = 0o7777,
        hardlinks: bool = False,
        symlinks: bool = False,
        mounts: bool = False,
        hint: str = "",
    ) -> None:
        if not (type(hardlinks) is type(symlinks) is type(mounts) is bool):
            # The text "false" is true, and would switch a check off.
            raise TypeError("hardlinks, symlinks and mounts must each be True or False")
        owners, groups = Ids("user", owner, "owner"), Ids("group", group, "group")
        vars(self).update(
            owner=owners.numbers,
            group=groups.numbers,
            max_mode=checked_mode(max_mode, "max_mode"),
            hardlinks=hardlinks,
            symlinks=symlinks,
            mounts=mounts,
            hint=hint,
            _owners=owners,
            _groups=groups,
        )

    def check(self, status: os.stat_result, filename: str) -> None:
        """Raises `Refused` unless a file with this stat passes. `filename` is for the message."""
        if reason := fault(self, status):
            raise file_refusal(self, reason, status, filename)


def fault(policy: Policy, status: os.stat_result) -> Reason | None:
    mode = status.st_mode
    if not stat.S_ISREG(mode):
        return Reason.SYMLINK if stat.S_ISLNK(mode) else Reason.TYPE
    owners = policy._owners
    if owners.certain is not None and status.st_uid not in owners.certain and status.st_uid not in owners:
        return Reason.OWNER
    if policy.group is not ANY and status.st_gid not in policy._groups:
        return Reason.GROUP
    if mode & 0o7777 & ~policy.max_mode:
        return Reason.MODE
    if status.st_nlink > 1 and not policy.hardlinks:
        return Reason.HARDLINK
    return None


def file_refusal(policy: Policy, reason: Reason, status: os.stat_result, path: str) -> Refused:
    if reason is Reason.OWNER:
        return id_refusal(policy._owners, status.st_uid, path, policy.hint)
    if reason is Reason.GROUP:
        return id_refusal(policy._groups, status.st_gid, path, policy.hint)
    if reason is Reason.MODE:
        mode = stat.S_IMODE(status.st_mode)
        message = f"Mode {mode:04o} for path {path} allows more than max_mode {policy.max_mode:04o}"
        return refusal(reason, path, message, policy.max_mode, mode)
    if reason is Reason.HARDLINK:
        message = f"Path {path} has {status.st_nlink} hard links, so it may be someone else's file"
        return refusal(reason, path, message, 1, status.st_nlink)
    found = type_name(status)
    return refusal(reason, path, f"Path {path} is a {found}, not a regular file", "regular file", found)


def id_refusal(accepted: Ids, actual: int, path: str, hint: str = "") -> Refused:
    reason = Reason.OWNER if accepted.kind == "user" else Reason.GROUP
    noun = reason.name.lower()
    # Hadoop's wording, which operators search for.
    message = (
        f"{noun.title()} '{name_of(accepted.kind, actual)}' for path {path}"
        f" did not match expected {noun} {accepted}{unmapped_note(accepted.kind, actual)}"
    )
    return refusal(reason, path, f"{message}. {hint}" if hint else message, accepted.numbers, actual)


def type_name(status: os.stat_result) -> str:
    return TYPE_NAMES.get(stat.S_IFMT(status.st_mode), "file of unknown type")


def checked_mode(mode: int, argument: str) -> int:
    if isinstance(mode, bool) or not isinstance(mode, int):
        raise TypeError(f"{argument} takes an int such as 0o640, not {mode!r}")
    if not 0 <= mode <= 0o7777:
        raise ValueError(f"{argument} must be between 0 and 0o7777, not {mode:#o}")
    return mode
