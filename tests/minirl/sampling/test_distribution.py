import pytest
import torch
from torch.testing import assert_close

from minirl.sampling.distribution import Distribution

P = torch.tensor([0.1, 0.4, 0.05, 0.3, 0.15])
DRAWS = 2000


@pytest.mark.parametrize(
    ("distribution", "weights"),
    [
        (Distribution(), P.tolist()),
        (Distribution(temperature=0.5), P.square().tolist()),
        (Distribution(temperature=0), [0, 1, 0, 0, 0]),
        (Distribution(top_k=1), [0, 1, 0, 0, 0]),
        (Distribution(top_k=3), [0, 0.4, 0, 0.3, 0.15]),
        (Distribution(top_k=99), P.tolist()),
        (Distribution(top_p=0.01), [0, 1, 0, 0, 0]),
        (Distribution(top_p=0.69), [0, 0.4, 0, 0.3, 0]),
        (Distribution(top_p=0.71), [0, 0.4, 0, 0.3, 0.15]),
        (Distribution(top_k=3, top_p=0.8), [0, 0.4, 0, 0.3, 0]),  # top-p counts within the top k: 0.7 / 0.85
        (Distribution(temperature=0.5, top_p=0.8), [0, 0.16, 0, 0.09, 0]),  # and after the temperature
    ],
    ids=str,
)
def test_frequencies_are_those_of_the_truncated_softmax_and_logprobs_those_of_the_whole(distribution, weights):
    logits = torch.cat((P.log() + 3, torch.tensor([50.0]))).expand(DRAWS, -1)  # the last row is spare
    tokens, logprobs = distribution.choose(logits, (torch.arange(DRAWS) + 0.5) / DRAWS, len(P), triton=False)
    expected = torch.tensor(weights) / sum(weights)
    assert_close(torch.bincount(tokens, minlength=len(P)) / DRAWS, expected, atol=1 / DRAWS, rtol=0)
    assert_close(logprobs, (P.log() / (distribution.temperature or 1)).log_softmax(-1)[tokens])
