"""UrlHash and ReplyHash: each side proves that it knows the job's secret."""

import binascii
import hmac

DEFAULT_ALGORITHM = "HmacSHA1"

_DIGESTS = {
    "HmacMD5": "md5",
    "HmacSHA1": "sha1",
    **{f"HmacSHA{bits}": f"sha{bits}" for bits in (224, 256, 384, 512)},
    **{f"HmacSHA512/{bits}": f"sha512_{bits}" for bits in (224, 256)},
    **{f"HmacSHA3-{bits}": f"sha3_{bits}" for bits in (224, 256, 384, 512)},
}


class Signer:
    def __init__(self, algorithm: str = DEFAULT_ALGORITHM) -> None:
        """`algorithm` is Java's name for it, in any case."""
        digests = {name.lower(): digest for name, digest in _DIGESTS.items()}
        if algorithm.lower() not in digests:
            raise ValueError(f"{algorithm!r} is not one of {', '.join(_DIGESTS)}")
        self._digest = digests[algorithm.lower()]
        self.sign(b"key", b"")  # a FIPS build of OpenSSL refuses some digests

    def sign(self, secret: bytes, message: bytes) -> bytes:
        return binascii.b2a_base64(hmac.digest(secret, message, self._digest), newline=False)

    def verify(self, secret: bytes, message: bytes, signature: bytes) -> bool:
        """In constant time. As in Hadoop, the padding may be left off."""
        return hmac.compare_digest(self.sign(secret, message).rstrip(b"="), signature.rstrip(b"="))


def url_message(port: int, target: bytes) -> bytes:
    """What UrlHash signs: the port, and the path and query exactly as sent."""
    return b"%d%b" % (port, target)
