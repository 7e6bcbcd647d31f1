"""Every setting that the project reads, each in one place, with its default."""

from secureio.config.catalog import gate, load, node, shuffle

SECTIONS = {
    "The gate": gate.SETTINGS,
    "The shuffle server": shuffle.SETTINGS,
    "Jobs": node.SETTINGS,
    "Load": load.SETTINGS,
}
CATALOG = {setting.key: setting for settings in SECTIONS.values() for setting in settings}
ALIASES = {"io.limit-user": gate.LIMIT_USER}
