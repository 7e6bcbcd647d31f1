"""The server's settings, all read and checked before it listens."""

import os
import ssl
from dataclasses import dataclass

from secureio import Config
from shuffle_demo.protocol.signing import Signer

MAX_PORT = 65535
_MAX_BUFFER = 64 << 20
_MAX_SECONDS = 10**6
_MIN_THREADS = 16  # they only wait, and a node has about a dozen disks


@dataclass(frozen=True, kw_only=True)
class Settings:
    algorithm: str
    tls: ssl.SSLContext | None
    labelled: bool
    backlog: int
    max_connections: int
    disk_threads: int
    index_cache_bytes: int
    keep_alive: bool
    keep_alive_timeout: int
    request_timeout: float
    send_timeout: float
    drain_timeout: float
    copy_size: int  # 0 when segments go by sendfile
    read_ahead: int
    access_log: bool


def read_algorithm(config: Config) -> str:
    key = "hadoop.security.secret-manager.key-generator.algorithm"
    algorithm = config.get_text(key)
    try:
        Signer(b"trial", algorithm)
    except ValueError as error:
        raise config.invalid(key, f"must name an HMAC: {error}") from None
    return algorithm


def read_settings(config: Config, tls: ssl.SSLContext | None) -> Settings:
    def hadoop(name: str, minimum: int = 0, maximum: int = 2**31 - 1) -> int:
        return config.get_int(f"mapreduce.shuffle.{name}", minimum=minimum, maximum=maximum)

    def seconds(name: str, minimum: float) -> float:
        return config.get_float(f"secureio.shuffle.{name}", minimum=minimum, maximum=_MAX_SECONDS)

    if tls:
        copy_size = hadoop("ssl.file.buffer.size", 1, _MAX_BUFFER)
    elif config.get_bool("mapreduce.shuffle.transferTo.allowed"):
        copy_size = 0
    else:
        copy_size = hadoop("transfer.buffer.size", 1, _MAX_BUFFER)
    return Settings(
        algorithm=read_algorithm(config),
        tls=tls,
        labelled=config.get_bool("secureio.io.require-tenant-label"),
        backlog=hadoop("listen.queue.size", 1),
        max_connections=hadoop("max.connections"),
        disk_threads=hadoop("max.threads") or max(_MIN_THREADS, 2 * len(os.sched_getaffinity(0))),
        index_cache_bytes=config.get_int("mapreduce.reduce.shuffle.indexcache.mb", minimum=0) << 20,
        keep_alive=config.get_bool("mapreduce.shuffle.connection-keep-alive.enable"),
        keep_alive_timeout=max(1, hadoop("connection-keep-alive.timeout")),
        request_timeout=seconds("request-timeout", 0.1),
        send_timeout=seconds("send-timeout", 0.1),
        drain_timeout=seconds("drain-timeout", 0),
        copy_size=copy_size,
        read_ahead=hadoop("readahead.bytes") if config.get_bool("mapreduce.shuffle.manage.os.cache") else 0,
        access_log=config.get_bool("secureio.shuffle.access-log"),
    )
