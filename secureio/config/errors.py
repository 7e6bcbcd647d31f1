"""The one error that configuration raises."""


class ConfigError(ValueError):
    """Configuration that cannot be used. The message gives the file, the line and the cause."""
