"""The shuffle protocol, apart from sockets."""
