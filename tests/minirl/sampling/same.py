from dataclasses import replace

import pytest


def assert_same_samples(groups, expected_groups, tolerance=1e-4):
    """Equal in everything, but for rounding in the log-probs."""
    assert [len(group) for group in groups] == [len(group) for group in expected_groups]
    for group, expected_group in zip(groups, expected_groups, strict=True):
        for completion, expected in zip(group, expected_group, strict=True):
            assert replace(completion, logprobs=()) == replace(expected, logprobs=())
            assert completion.logprobs == pytest.approx(expected.logprobs, abs=tolerance)
