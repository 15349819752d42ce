"""The part of a frame that is fitted in closed form: a linear centre, and a log-linear scale.

It needs only tens of rows, it leaves the network a well-scaled problem, and its power laws are the only part
of a frame that goes on changing beyond the inputs that were seen.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from otcp_dist.arrays import Floats, Ints
from otcp_dist.conformal.geometry.whitening import spread

_ROUNDS = 4
"""The centre and the scale are each fitted given the other, in turn."""
_MAX_POWER = 1.25
_MAX_SLOPES = 24
"""The most inputs in one regression."""
_LEAST_GAIN = 10.0
"""The deviance that a regression must gain beyond its penalty, which noise seldom does."""
_RIDGES = np.array([1e-4, 1e-3, 1e-2, 1e-1, 1.0])
_DEGREES_OF_FREEDOM = 6


@dataclass(frozen=True)
class PowerLaws:
    """Each output's scale is `((|x| + offset) / typical) ** power`, for the one input `x` that suits it best.

    A predicted deviation gets a power of 1 and next to no offset, and so sets the scale in proportion.
    """

    input: Ints
    offset: Floats
    typical: Floats
    power: Floats

    def __call__(self, inputs: Floats) -> Floats:
        ratios = np.nan_to_num((abs(inputs[:, self.input]) + self.offset) / self.typical, nan=1.0)
        scales: Floats = np.clip(ratios, 1e-14, 1e14) ** self.power
        return scales


@dataclass(frozen=True)
class Trend:
    """With `z` the standardised inputs, the centre is `origin + unit * (slopes @ z)`.

    The scale is `unit * laws(inputs) * 2 ** (log_slopes @ z)`.
    """

    origin: Floats
    unit: Floats
    slopes: Floats
    """(d, f) float32."""
    log_slopes: Floats
    laws: PowerLaws

    @classmethod
    def fit(cls, inputs: Floats, standardised: Floats, errors: Floats, signed: bool, sloped: bool) -> Self:
        """Fit on (n, f) inputs, the same standardised, and (n, d) errors. Unsigned errors start at zero."""
        median = np.median(errors, axis=0) if signed else np.zeros(errors.shape[1])
        unit = spread(errors - median, median)
        # Predictions are taken as unbiased unless the rows say otherwise: where the scale falls far below
        # any that was seen, the noise of a fitted centre would be most of the error.
        start = np.where(abs(median) > unit, median, 0.0)
        errors = np.clip((errors - start) / unit, -1e20, 1e20)
        residuals = errors.copy()
        candidates = _Candidates.of(inputs)
        scales: Floats = np.full_like(errors, 1e-4)
        log_slopes: Floats = np.zeros((errors.shape[1], inputs.shape[1]))
        coefficients = np.zeros((errors.shape[1], 1 + inputs.shape[1]))
        terms = np.ones((len(errors), 1))
        if sloped:
            terms = np.column_stack([terms, standardised])
        for _ in range(_ROUNDS):
            # Without the floor, errors that happen to be near zero would own the regression on logs.
            log_sizes = np.log(abs(residuals) + 0.1 * scales)
            # Where plain proportion suits an output, slopes from earlier rounds must not blur it.
            log_slopes[candidates.best(log_sizes).power == 1] = 0
            laws = candidates.best(log_sizes - standardised @ log_slopes.T)
            scales = laws(inputs)
            log_slopes = _fit_log_slopes(standardised, log_sizes - np.log(scales))
            scales *= np.exp(np.clip(standardised @ log_slopes.T, -11, 11))
            size = spread(residuals / scales) / 1.64
            scales *= size
            for k in range(errors.shape[1] if signed else 0):
                fitted, residuals[:, k] = _fit_centre(terms, errors[:, k], scales[:, k], residuals[:, k])
                coefficients[k, : len(fitted)] = fitted
        return cls(
            start + unit * coefficients[:, 0],
            unit * size,
            np.ascontiguousarray(coefficients[:, 1:] / size[:, None], np.float32),
            np.ascontiguousarray(log_slopes / np.log(2), np.float32),
            laws,
        )


@dataclass(frozen=True)
class _Candidates:
    """Each input with each of a few offsets."""

    input: Ints
    offset: Floats
    typical: Floats
    logs: Floats
    """(candidates, n): `log((|x| + offset) / typical)`, whose mean is zero."""
    proportional: Floats
    """1 where the offset is next to nothing, and else 0."""

    @classmethod
    def of(cls, inputs: Floats) -> Self:
        found = [(0, 1.0, 1.0, np.zeros(len(inputs), np.float32), 0.0)]
        for place, column in enumerate(inputs.T):
            sizes = np.sort(abs(column[np.isfinite(column) & (column != 0)]))
            if len(sizes) == 0:
                continue
            offsets = list(sizes[(np.array([0.02, 0.2, 0.6]) * len(sizes)).astype(int)])
            if not (column <= 0).any():
                offsets.append(1e-6 * sizes[0])
            for offset in offsets:
                logs = np.log(abs(column) + offset)
                mean = logs[np.isfinite(logs)].mean()
                centred = np.clip(np.nan_to_num(logs - mean), -32, 32).astype(np.float32)
                found.append((place, offset, np.exp(mean), centred, float(offset < sizes[0])))
        return cls(*map(np.array, zip(*found, strict=True)))

    def best(self, log_sizes: Floats) -> PowerLaws:
        """Regress each output's log size on each candidate. Keep the best, if it is more than noise."""
        log_sizes = log_sizes - log_sizes.mean(axis=0)
        products = self.logs @ log_sizes.astype(np.float32)
        squares = np.einsum("cn,cn->c", self.logs, self.logs)[:, None] + 1e-6
        powers = np.clip(products / squares, 0, _MAX_POWER)
        explained = powers * (2 * products - powers * squares)
        noise = np.maximum((log_sizes**2).sum(axis=0) - explained.max(axis=0), 1e-6) / len(log_sizes)
        # Plain proportion has nothing to fit, and holds best beyond the rows, so it wins any near tie.
        in_proportion = 2 * products - squares + 15 * noise
        is_proportion = (self.proportional[:, None] > 0) & (in_proportion > explained)
        powers[is_proportion] = 1
        choice = np.where(is_proportion, in_proportion, explained).argmax(axis=0)
        outputs = np.arange(len(choice))
        is_real = explained[choice, outputs] > (6 + 2 * np.log(len(self.logs))) * noise
        power = np.where(is_real, powers[choice, outputs], 0).astype(np.float64)
        return PowerLaws(self.input[choice], self.offset[choice], self.typical[choice], power)


def _fit_centre(terms: Floats, errors: Floats, scales: Floats, residuals: Floats) -> tuple[Floats, Floats]:
    """Take one step of a Student-t ridge regression of one output. Return coefficients and new residuals.

    A bias in proportion to the scale is allowed for, and left to the shape, which has a centre of its own.
    """
    weights = 1 / (1 + (residuals / scales) ** 2 / _DEGREES_OF_FREEDOM)
    table = np.column_stack([errors, terms]) / scales[:, None]
    means = weights @ table / weights.sum()
    table = (table - means) * np.sqrt(weights)[:, None]
    # A term that hardly varies is the proportional bias over again.
    norms = np.sqrt(np.einsum("nk,nk->k", table, table)[1:] + 1e-6 * len(table) * means[1:] ** 2 + 1e-300)
    coefficients = _ridge(table[:, 1:] / norms, table[:, 0]) / norms
    bias = means[0] - means[1:] @ coefficients
    return coefficients, errors - terms @ coefficients - bias * scales


def _fit_log_slopes(standardised: Floats, log_sizes: Floats) -> Floats:
    """Regress what the outputs' log sizes share, and then what is each one's own."""
    design = standardised - standardised.mean(axis=0, dtype=np.float64)
    norms = np.linalg.norm(design, axis=0) + 1e-6
    design /= norms
    log_sizes = log_sizes - log_sizes.mean(axis=0)
    shared = _ridge(design, log_sizes.mean(axis=1))
    own = np.array([_ridge(design, column) for column in (log_sizes - (design @ shared)[:, None]).T])
    return np.asarray((shared + own) / norms)


def _ridge(design: Floats, target: Floats) -> Floats:
    """Regress on none of the centred unit columns, on the strongest, or on many, as the rows bear out."""
    products, total = target @ design, target @ target + 1e-300
    strongest = np.argsort(-abs(products))[:_MAX_SLOPES]
    coefficients = np.zeros(len(products))
    best = -_LEAST_GAIN
    for chosen in (strongest[:1], strongest):
        columns = design[:, chosen]
        variances, axes = np.linalg.eigh(columns.T @ columns)
        along = products[chosen] @ axes
        for ridge in _RIDGES:
            solution = along / (variances + ridge)
            left = max(1 - solution @ (2 * along - variances * solution) / total, 1e-12)
            # Akaike's penalty, raised for the choice among the columns.
            freedom = (variances / (variances + ridge)).sum()
            penalty = freedom * (2 + 2 * np.log(len(products) / len(chosen)))
            criterion = (len(target) - freedom) * np.log(left) + penalty
            if criterion < best:
                best = criterion
                coefficients[:] = 0
                coefficients[chosen] = axes @ solution
    return coefficients
