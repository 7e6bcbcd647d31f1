"""Spares a launch the parts of PyJWT's import that verifying with a key in hand never runs.

It changes `sys.modules`, so it is for the launcher's own process, and never for a library call.
"""

import importlib.util
import sys
import types

_KEY_FETCHER, _CERTIFICATES = "jwt.jwks_client", "cryptography.x509"


def prepare() -> None:
    """Call it before `import jwt`."""
    if _KEY_FETCHER in sys.modules:
        return
    # It would bring in http, ssl and email, to download keys. Ours come only from root's files.
    fetcher = sys.modules[_KEY_FETCHER] = types.ModuleType(_KEY_FETCHER)
    vars(fetcher)["__getattr__"] = _nothing
    if _CERTIFICATES not in sys.modules and importlib.util.find_spec("cryptography"):
        _import_on_first_use(_CERTIFICATES)


def _nothing(name: str) -> None:
    """Stands for whichever names this version of PyJWT takes from that module."""
    if name.startswith("__"):
        raise AttributeError(name)


def _import_on_first_use(name: str) -> None:
    spec = importlib.util.find_spec(name)
    if spec and spec.loader:
        spec.loader = importlib.util.LazyLoader(spec.loader)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        package, _, attribute = name.rpartition(".")
        setattr(sys.modules[package], attribute, module)
