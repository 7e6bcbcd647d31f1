"""What a job can put in place of its spill file, and what each server then answers."""

import os
from collections.abc import Iterator

from secureio import Reason
from shuffle_demo.client import FetchError
from shuffle_demo.demo.node import Node
from shuffle_demo.formats.layout import map_id
from shuffle_demo.store.registration import Registration

Outcome = tuple[str, bool]  # what happened, and whether it should have

_SERVED = "200 served"
_PARTITIONS = [[(b"key", b"value")]]


def try_all(node: Node) -> Iterator[tuple[str, list[Outcome]]]:
    """Each case, with its outcome for io.limit-user true and then false."""
    job = node.register("job_1700000000000_0002", "alice", node.alice)
    bobs_job = node.register("job_1700000000000_0003", "bob", node.bob)
    _, symlink, hard_link, fifo = (_spill(node, job, task) for task in range(4))
    _spill(node, bobs_job, 0)
    # The links lead to sound spills of the right owner, so nothing but the link is wrong.
    for path in (symlink, hard_link, fifo):
        os.unlink(path)
    os.symlink(_spill(node, bobs_job, 1), symlink)
    os.link(_spill(node, bobs_job, 2), hard_link)
    os.mkfifo(fifo)
    for path in (symlink, fifo):
        os.lchown(path, node.alice, -1)

    yield "the job's own file", _ask(node, job, 0, None, None)
    yield "a symlink to another job's file", _ask(node, job, 1, Reason.SYMLINK, Reason.SYMLINK)
    yield "a hard link to another job's file", _ask(node, job, 2, Reason.HARDLINK, Reason.HARDLINK)
    yield "a FIFO", _ask(node, job, 3, Reason.TYPE, Reason.TYPE)
    yield "a file of the wrong owner", _ask(node, bobs_job, 0, Reason.OWNER, None)


def _spill(node: Node, job: Registration, task: int) -> str:
    return f"{node.root.path}/{node.write_spill(job, task, _PARTITIONS)}"


def _ask(node: Node, job: Registration, task: int, *refusals: Reason | None) -> list[Outcome]:
    outcomes = []
    for limit_user, refusal in zip((True, False), refusals, strict=True):
        try:
            list(node.client(job, limit_user=limit_user).fetch(0, [map_id(job.job, task)]))
            answer = _SERVED
        except FetchError as error:
            answer = f"{error.status} {str(error).partition(': ')[2]}"
        outcomes.append((answer, answer == (f"403 refused: {refusal.name}" if refusal else _SERVED)))
    return outcomes
