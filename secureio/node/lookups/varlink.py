"""systemd's user database protocol for one identity: a request's bytes in, the replies' bytes out. No I/O."""

import json
import re
from typing import Any

from secureio.node.identity import Identity

SERVICE = "io.secureio.Job"
_INTERFACE = "io.systemd.UserDatabase"

_Fields = dict[str, Any]


def survives(identity: Identity) -> bool:
    """Whether nss-systemd hands on the identity as it is. It drops some entries, and amends others."""
    names = (identity.name, *(group.name for group in identity.groups))
    return (
        not any(name.isdigit() or name in ("root", "nobody") for name in names)
        and 65534 not in (identity.uid, *identity.gids)
        and all(
            path.startswith("/") and not re.search(r"//|/\.\.?(/|$)|./$", path)
            for path in (identity.home, identity.shell)
        )
    )


class Database:
    def __init__(self, identity: Identity) -> None:
        user = {"userName": identity.name, "uid": identity.uid}
        details = {
            "gid": identity.gid,
            "realName": identity.gecos,
            "homeDirectory": identity.home,
            "shell": identity.shell,
        }
        groups = [{"groupName": group.name, "gid": group.gid} for group in identity.groups]
        memberships = [{"userName": identity.name, "groupName": group.name} for group in identity.groups]
        # For each method: the fields that a call may filter by, and rows of (those fields, the reply).
        self._tables: dict[str, tuple[tuple[str, ...], list[tuple[_Fields, _Fields]]]] = {
            f"{_INTERFACE}.GetUserRecord": (("userName", "uid"), [(user, _record(user | details))]),
            f"{_INTERFACE}.GetGroupRecord": (("groupName", "gid"), [(row, _record(row)) for row in groups]),
            f"{_INTERFACE}.GetMemberships": (("userName", "groupName"), [(row, row) for row in memberships]),
        }

    def answer(self, request: bytes) -> bytes:
        """The replies to one call, given without its closing NUL."""
        try:
            call = json.loads(request.decode())
            method, parameters = call["method"], call.get("parameters", {})
            service, table = parameters.get("service"), self._tables.get(method)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            return _error("org.varlink.service.InvalidParameter")
        if table is None:
            return _error("org.varlink.service.MethodNotFound")
        if service != SERVICE:
            return _error(f"{_INTERFACE}.BadService")
        keys, rows = table
        wanted = [(key, parameters[key]) for key in keys if parameters.get(key) is not None]
        found = [reply for fields, reply in rows if all(fields[key] == value for key, value in wanted)]
        if not found:
            partly = any(fields[key] == value for fields, _ in rows for key, value in wanted)
            conflict = partly and not method.endswith("GetMemberships")
            return _error(f"{_INTERFACE}.{'ConflictingRecordFound' if conflict else 'NoRecordFound'}")
        if call.get("more") is not True:
            del found[1:]
        earlier = (_message({"parameters": reply, "continues": True}) for reply in found[:-1])
        return b"".join(earlier) + _message({"parameters": found[-1]})


def _record(fields: _Fields) -> _Fields:
    return {"record": fields | {"service": SERVICE}, "incomplete": False}


def _error(name: str) -> bytes:
    return _message({"error": name, "parameters": {}})


def _message(fields: _Fields) -> bytes:
    return json.dumps(fields, separators=(",", ":"), ensure_ascii=False).encode() + b"\0"
