from hypothesis import given
from hypothesis import strategies as st

from minirl.sampling.queue import Queue, Request

prompts = st.lists(st.integers(0, 1), min_size=1, max_size=6).map(tuple)
request_lists = st.lists(st.builds(Request, prompts, st.integers(1, 5), st.just(0)), min_size=1, max_size=25)


@given(request_lists, st.integers(19, 150), st.integers(1, 9), st.integers(1, 4), st.randoms(use_true_random=False))
def test_every_request_runs_once_on_slots_that_nothing_else_writes(requests, max_slots, max_rows, burst, random):
    queue, pool, prefilled, finished = Queue(requests, max_slots, max_rows, burst), {}, [], []
    assert queue.slots <= max_slots
    while queue.waiting or queue.running:
        for ids, start in queue.admit():
            pool |= {start + index: ids[: index + 1] for index in range(len(ids))}
            prefilled.append(ids)
        assert 1 <= len(queue.running) <= max_rows
        pool |= dict.fromkeys(range(burst), "idle rows")
        own = {row: range(row.own_start, row.own_start + row.request.max_new_tokens + burst) for row in queue.running}
        pool |= {slot: row for row, slots in own.items() for slot in slots}
        assert max(pool) < queue.slots
        for row, slots in own.items():
            ids = row.request.prompt_ids
            assert all(pool[row.prompt_start + index] == ids[: index + 1] for index in range(len(ids) - 1))
            assert all(pool[slot] is row and slot >= burst for slot in slots)
        for row in random.sample(queue.running, random.randint(1, len(queue.running))):
            queue.retire(row)
            finished.append(row.index)
    assert sorted(finished) == list(range(len(requests)))
    assert sorted(prefilled) == sorted(ids[:-1] for ids in {request.prompt_ids for request in requests} if ids[:-1])
