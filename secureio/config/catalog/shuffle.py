"""The settings that the shuffle server reads."""

from secureio.config.setting import Setting

SETTINGS: tuple[Setting, ...] = (
    Setting(
        "secureio.io.require-tenant-label", "false", "Refuse a job directory that lacks its user's label."
    ),
    Setting("mapreduce.shuffle.port", "13562", "The port to listen on; 0 picks one."),
    Setting("mapreduce.shuffle.listen.queue.size", "128", "Connections that may wait to be accepted."),
    Setting(
        "mapreduce.shuffle.max.connections",
        "0",
        "Connections served at once, over all workers; more get 429. 0 leaves it to the descriptor limit.",
    ),
    Setting(
        "mapreduce.shuffle.max.threads",
        "0",
        "Threads in each worker that wait for disks; 0 is twice the cores, and at least 16.",
    ),
    Setting(
        "mapreduce.shuffle.connection-keep-alive.enable", "false", "Keep a connection open after a response."
    ),
    Setting(
        "mapreduce.shuffle.connection-keep-alive.timeout", "5", "Seconds that a kept connection may be idle."
    ),
    Setting("mapreduce.shuffle.transferTo.allowed", "true", "Send large segments by sendfile."),
    Setting(
        "mapreduce.shuffle.transfer.buffer.size", "131072", "Bytes copied at a time when sendfile is off."
    ),
    Setting("mapreduce.shuffle.manage.os.cache", "true", "Read ahead in a segment that is not in memory."),
    Setting("mapreduce.shuffle.readahead.bytes", "4194304", "How far to read ahead."),
    Setting("mapreduce.shuffle.ssl.enabled", "false", "Serve over TLS."),
    Setting("mapreduce.shuffle.ssl.file.buffer.size", "65536", "Bytes copied at a time under TLS."),
    Setting("mapreduce.reduce.shuffle.indexcache.mb", "10", "MiB of indexes that each worker may cache."),
    Setting(
        "hadoop.security.secret-manager.key-generator.algorithm",
        "HmacSHA1",
        "The HMAC that signs shuffle requests; reducers must use the same.",
    ),
    Setting("hadoop.ssl.enabled.protocols", "TLSv1.2", "The oldest version listed is the oldest accepted."),
    Setting("hadoop.ssl.require.client.cert", "false", "Ask each TLS client for a certificate."),
    Setting("secureio.shuffle.ssl.certificate", None, "A PEM file with the server's certificate chain."),
    Setting("secureio.shuffle.ssl.key", None, "A PEM file with its private key, if that is kept apart."),
    Setting("secureio.shuffle.ssl.client-ca", None, "A PEM file with the issuers of client certificates."),
    Setting("secureio.shuffle.request-timeout", "30", "Seconds that a client has to send a whole request."),
    Setting("secureio.shuffle.send-timeout", "60", "Seconds that a client may leave a response unread."),
    Setting("secureio.shuffle.drain-timeout", "30", "Seconds that transfers get to finish after SIGTERM."),
    Setting("secureio.shuffle.access-log", "true", "Log every request; failures are always logged."),
    Setting("secureio.shuffle.metrics.port", None, "The port for /metrics and /health; off unless set."),
    Setting("secureio.shuffle.metrics.bind", "127.0.0.1", "The address for /metrics and /health."),
)
