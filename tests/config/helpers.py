from secureio import Config

LIMIT_USER = "hadoop.security.io.limit-user"
ALLOWED_OWNERS = "secureio.io.allowed-owners"


def prop(name, value, extra=""):
    return f"<property><name>{name}</name><value>{value}</value>{extra}</property>"


def site(*lines, head='<?xml version="1.0"?>'):
    """A document whose first given line is line 3."""
    opening = '<configuration xmlns:xi="http://www.w3.org/2001/XInclude">'
    return "\n".join([head, opening, *lines, "</configuration>", ""])


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def load_xml(folder, *lines, **options):
    return Config.load(write(folder / "core-site.xml", site(*lines)), **options)


def load_toml(folder, content):
    return Config.load(write(folder / "secureio.toml", content))
