"""Settings of the gate."""

from secureio.config.setting import Setting

LIMIT_USER = "hadoop.security.io.limit-user"
ALLOWED_OWNERS = "secureio.io.allowed-owners"

SETTINGS: tuple[Setting, ...] = (
    Setting(
        LIMIT_USER,
        "true",
        "Compare a file's owner and group with the expected ones. Every other check stays on when this "
        "is false. Also spelled `io.limit-user`.",
    ),
    Setting(
        ALLOWED_OWNERS,
        None,
        "Users (names or ids) accepted as a file's owner besides the expected one: the narrow way to "
        "allow a unified user.",
    ),
    Setting("hadoop.tmp.dir", "/tmp/hadoop-${user.name}", "The base of Hadoop's default directories."),
)
