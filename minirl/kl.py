"""Per-token estimates of KL(policy || reference), from the log-probs of sampled tokens."""

import torch
from torch import Tensor

# Past this log-ratio k3 goes on along its tangent. exp() would overflow, and a clamp would zero the gradient of the
# very tokens that are furthest from the reference.
K3_LINEAR_FROM = 5.0


def kl_estimate(logprobs: Tensor, reference: Tensor, estimator: str) -> Tensor:
    """With d = logprobs - reference: k1 is d, k2 is d^2 / 2, and k3 is e^-d + d - 1. [N], [N] -> [N]"""
    d = logprobs - reference
    if estimator == "k1":
        return d
    if estimator == "k2":
        return d.square() / 2
    curved = d.clamp(min=-K3_LINEAR_FROM)
    return torch.expm1(-curved) * (1 + (curved - d)) + curved
