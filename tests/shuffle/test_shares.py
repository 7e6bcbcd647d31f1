"""A disk that has used up its share of descriptors stands in the way of no other."""

from contextlib import ExitStack

import pytest

from tests.shuffle.sites import LARGE, MAP, descriptor_limit, maps, stalled_reader


@pytest.mark.slow
def test_a_job_with_a_directory_on_the_full_disk_is_served_from_the_next(site):
    site.register()
    site.spill(0, LARGE)
    segment = site.spill(1, disk=1).read_bytes()

    settings = {"mapreduce.reduce.shuffle.indexcache.mb": 0}
    with site.serve(settings, preexec_fn=descriptor_limit(100)) as server, ExitStack() as stack:
        while "its share of" not in server.log():
            stack.enter_context(stalled_reader(server, server.request([MAP])))
        reply = server.get(maps(1))
        assert (reply.status, reply.body.endswith(segment)) == (200, True)
