"""Rounds weights so that their errors cancel on the layer's typical inputs.

This is GPTQ (Frantar et al., 2022), in the form that needs no inverse. The error of a row w on
inputs of covariance H is e H eᵀ, with e = w - round(w). Write H = U D Uᵀ, with U unit upper
triangular. Then that is Σₖ Dₖ (eₖ + Σⱼ₍ⱼ<ₖ₎ eⱼ Uⱼₖ)², and each weight in turn is rounded so that
its own term is least.
"""

import torch
from torch import Tensor

from .layer_inputs import as_blocks, from_blocks

_COLUMNS_AT_ONCE = 64
_LONGEST_SHORT_ROW = 64
_SCALE_FACTORS = torch.linspace(1, 1.125, 16)
# A row that its codes miss by more than this factor has next to no effect on its typical inputs.
_LARGEST_REFIT = 1.5


def compensated_codes(
    steps: Tensor, covariance: Tensor, taps: int, limit: int
) -> tuple[Tensor, Tensor]:
    """The codes for `steps`, and for each row a factor on its scale.

    `steps` has the weights in units of their scales, as [groups, rows, length]. A short row has few
    errors to cancel, so several scales are tried for it, of which some happen to fit far better.
    """
    if steps.shape[-1] > _LONGEST_SHORT_ROW:
        return _round_in_turn(steps, covariance, taps, limit), torch.ones(steps.shape[:2])
    factors = _SCALE_FACTORS.view(-1, 1, 1)
    trials = steps[:, None] / factors
    codes = _round_in_turn(trials.flatten(1, 2), covariance, taps, limit).view_as(trials)
    errors = (trials - codes) * factors
    best = (errors @ covariance.float()[:, None] * errors).sum(-1).argmin(1)
    return codes.take_along_dim(best[:, None, :, None], 1)[:, 0], _SCALE_FACTORS[best]


def unbiased_factors(steps: Tensor, codes: Tensor, covariance: Tensor, taps: int) -> Tensor:
    """The factors on the scales with which each row's error is uncorrelated with its result.

    Clipping makes all results a little too small, and that adds up from layer to layer.
    """
    responses = from_blocks(as_blocks(steps, taps) @ covariance.float(), steps.shape)
    factors = (responses * steps).sum(-1) / (responses * codes).sum(-1)
    return factors.nan_to_num(1, 1, 1).clamp(1 / _LARGEST_REFIT, _LARGEST_REFIT)


def _round_in_turn(steps: Tensor, covariance: Tensor, taps: int, limit: int) -> Tensor:
    blocks = as_blocks(steps, taps)
    order, feedback = _factor(covariance)
    order = order[:, None, :].expand_as(blocks)
    # With the columns first, each is contiguous.
    exact = blocks.gather(2, order).permute(2, 0, 1).contiguous()
    wanted, errors = exact.clone(), torch.zeros_like(exact)
    feedback = feedback.permute(1, 2, 0)[..., None].contiguous()
    for start in range(0, len(exact), _COLUMNS_AT_ONCE):
        end = min(start + _COLUMNS_AT_ONCE, len(exact))
        earlier = feedback[:start, start:end, :, 0]
        wanted[start:end] += torch.einsum("jgr,jkg->kgr", errors[:start], earlier)
        for column in range(start, end):
            code = wanted[column].round_().clamp_(-limit, limit)
            error = torch.sub(exact[column], code, out=errors[column])
            wanted[column + 1 : end].addcmul_(feedback[column, column + 1 : end], error)
    codes = torch.empty_like(blocks).scatter_(2, order, wanted.permute(1, 2, 0))
    return from_blocks(codes, steps.shape)


def _factor(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """For each block, its columns from the largest variance down, and U in that order."""
    rising = covariance.diagonal(dim1=1, dim2=2).argsort(dim=1, stable=True)
    covariance = covariance.take_along_dim(rising[:, :, None], 1).take_along_dim(rising[:, None], 2)
    lower, failed = torch.linalg.cholesky_ex(covariance)
    lower = lower / lower.diagonal(dim1=1, dim2=2)[:, None, :]
    # Inputs that are constant have no covariance to factor, and get the nearest codes.
    lower = lower.masked_fill(failed[:, None, None] != 0, 0)
    return rising.flip(1), lower.flip(1, 2).float()
