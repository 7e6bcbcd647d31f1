"""The load settings, checked once, and lsb.hosts, which is read again while jobs wait or are governed."""

import logging
import os
from typing import NamedTuple

from secureio.config.catalog import load as keys
from secureio.config.config import Config
from secureio.config.errors import ConfigError
from secureio.guard.errors import printable
from secureio.node.load.decision import Rules
from secureio.node.load.lsb_hosts import HostsFile, parse_hosts
from secureio.node.settings import node_name

_log = logging.getLogger("secureio.load")
_YEAR = 365 * 86400


class LoadSettings(NamedTuple):
    interval: float
    start_interval: float
    tmp_dir: str
    rules: Rules

    @classmethod
    def of(cls, config: Config) -> "LoadSettings":
        rules = Rules(
            resume_at_sched=config.get_choice(keys.RESUME_AT, ("stop", "sched")) == "sched",
            suspend_limit=config.get_float(keys.SUSPEND_LIMIT, minimum=0, maximum=_YEAR) or None,
            rerun=config.get_choice(keys.SUSPEND_LIMIT_ACTION, ("kill", "rerun")) == "rerun",
        )
        return cls(
            config.get_float(keys.INTERVAL, minimum=0.01, maximum=86400),
            config.get_float(keys.START_INTERVAL, minimum=0, maximum=86400),
            config.get_text(keys.TMP_DIR),
            rules,
        )


class WatchedHosts:
    """lsb.hosts as it last made sense. Only the first reading may fail."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._node = node_name(config)
        self._seen = config.read_companion("lsb.hosts")
        self._complaint = ""
        self.file = self._parse(*self._seen) if self._seen else HostsFile()

    def refresh(self) -> bool:
        """Whether the file has changed."""
        try:
            found = self._config.read_companion("lsb.hosts")
            # While an editor saves the file it is missing or empty, which must not open the host.
            if found == self._seen or not (found and found[1]):
                return False
            self._seen = found
            self.file, self._complaint = self._parse(*found), ""
        except ConfigError as error:
            if self._complaint != str(error):
                self._complaint = str(error)
                _log.warning("%s; the earlier thresholds stay", printable(self._complaint))
            return False
        return True

    def log_remarks(self) -> None:
        for kind, remarks in (("warning", self.file.warnings), ("notice", self.file.notices)):
            for remark in remarks:
                _log.warning("%s: %s", kind, printable(remark))

    def _parse(self, path: str, text: str) -> HostsFile:
        return parse_hosts(path, text, node=self._node, cpus=os.cpu_count() or 1)
