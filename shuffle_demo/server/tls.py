"""TLS from PEM files, which are read through the guard."""

import os
import ssl
import tempfile
from typing import IO, NoReturn

import secureio
from secureio import Config

_MAX_PEM_SIZE = 4 << 20  # a bundle of every public issuer has about 200 KiB
_VERSIONS = {"TLSv1.2": ssl.TLSVersion.TLSv1_2, "TLSv1.3": ssl.TLSVersion.TLSv1_3}


def server_context(config: Config) -> ssl.SSLContext | None:
    if not config.get_bool("mapreduce.shuffle.ssl.enabled"):
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.options |= ssl.Options(getattr(ssl, "OP_NO_RENEGOTIATION", 0))
    versions = [
        _VERSIONS[name] for name in config.get_list("hadoop.ssl.enabled.protocols") if name in _VERSIONS
    ]
    if not versions:
        raise config.invalid("hadoop.ssl.enabled.protocols", "must list TLSv1.2 or TLSv1.3")
    context.minimum_version = min(versions)
    certificate = _required(config, "secureio.shuffle.ssl.certificate", "mapreduce.shuffle.ssl.enabled")
    load_identity(context, certificate, config.get_text("secureio.shuffle.ssl.key"))
    if config.get_bool("hadoop.ssl.require.client.cert"):
        context.verify_mode = ssl.CERT_REQUIRED
        load_issuers(
            context, _required(config, "secureio.shuffle.ssl.client-ca", "hadoop.ssl.require.client.cert")
        )
    return context


def _required(config: Config, key: str, because: str) -> str:
    if path := config.get_text(key):
        return path
    raise ValueError(f"{because} is true, so {key} must name a PEM file")


def _read_public(path: str) -> bytes:
    """Anyone may read a certificate, but only root and the service may be able to change it."""
    owners = 0, os.geteuid()
    with secureio.open(path, "rb", owner=owners, max_mode=0o755, link_owners=owners) as file:
        data: bytes = file.read(_MAX_PEM_SIZE + 1)
    if len(data) > _MAX_PEM_SIZE:
        raise ValueError(f"{path} is over the limit of {_MAX_PEM_SIZE} bytes")
    return data


def _text(pem: bytes) -> str:
    """Editors add a byte order mark, and exports add notes in any language; OpenSSL wants neither."""
    return pem.decode("ascii", errors="ignore").replace("\0", "")


def _nameless_file() -> IO[str]:
    if hasattr(os, "memfd_create"):  # portable builds of Python lack it
        return open(os.memfd_create("pem"), "w")
    return tempfile.TemporaryFile("w", dir="/dev/shm")


def load_issuers(context: ssl.SSLContext, path: str) -> None:
    pem = _text(_read_public(path))
    try:
        context.load_verify_locations(cadata=pem or "empty")
    except ssl.SSLError as error:
        raise ValueError(f"{path} holds no PEM certificate ({error.strerror})") from None


def load_identity(context: ssl.SSLContext, certificate: str, key: str | None) -> None:
    paths = [certificate, key] if key else [certificate]

    def refuse_password() -> NoReturn:
        raise ValueError(f"the private key in {paths[-1]} is encrypted: give one without a password")

    parts = [*map(_read_public, paths[:-1]), secureio.read_secret(paths[-1])]
    # OpenSSL takes only a path here, so hand it the checked bytes and not the name again.
    with _nameless_file() as pem:
        pem.write(_text(b"\n".join(parts)))
        pem.flush()
        try:
            context.load_cert_chain(f"/proc/self/fd/{pem.fileno()}", password=refuse_password)
        except ssl.SSLError as error:
            raise ValueError(
                f"{' and '.join(paths)} must hold a PEM certificate and its private key ({error.strerror})"
            ) from None
