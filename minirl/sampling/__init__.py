"""The batched sampler: a queue of requests, a pool of keys and values, and a decode step that replays as a graph."""
