"""TLS from PEM files, which are read through the guard."""

import os
import ssl
from typing import NoReturn

from secureio import Config, read_secret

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


def _read_pem(path: str) -> str:
    """Editors add a byte order mark, and exports add notes in any language; OpenSSL wants neither."""
    return read_secret(path).decode("ascii", errors="ignore").replace("\0", "")


def load_issuers(context: ssl.SSLContext, path: str) -> None:
    try:
        context.load_verify_locations(cadata=_read_pem(path))
    except ValueError as error:
        raise ValueError(f"{path} holds no PEM certificate ({error})") from None
    except ssl.SSLError as error:
        raise ValueError(f"{path} holds no PEM certificate ({error.strerror})") from None


def load_identity(context: ssl.SSLContext, certificate: str, key: str | None) -> None:
    paths = [certificate, key] if key else [certificate]

    def refuse_password() -> NoReturn:
        raise ValueError(f"the private key in {paths[-1]} is encrypted: give one without a password")

    # OpenSSL takes only a path here, so hand it the checked bytes and not the name again.
    with open(os.memfd_create("pem"), "w") as pem:
        pem.write("\n".join(map(_read_pem, paths)))
        pem.flush()
        try:
            context.load_cert_chain(f"/proc/self/fd/{pem.fileno()}", password=refuse_password)
        except ssl.SSLError as error:
            raise ValueError(
                f"{' and '.join(paths)} must hold a PEM certificate and its private key ({error.strerror})"
            ) from None
