"""Multiple imputation of missing and censored parts, given the measured parts of all samples."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from bayesunmix.core.types import FloatArray, Matrix, Vector
from bayesunmix.inference.kriging.factors import LatentFactors, compute_principal_factors
from bayesunmix.inference.kriging.kernels.censored import update_unmeasured
from bayesunmix.inference.kriging.sites import Sites
from bayesunmix.inputs.point_samples import PointSamples

INITIAL_EM_ITERATION_COUNT = 40
WARMUP_SWEEP_COUNT = 20
SWEEPS_PER_IMPUTATION = 4


class Imputer:
    """A Gibbs sampler of the logarithms of the unmeasured entries, whose state persists between calls.

    An entry is one part of one sample. `log_basis` (part, latent) maps logarithms to latent coordinates.
    """

    def __init__(self, rng: np.random.Generator, samples: PointSamples, log_basis: Matrix) -> None:
        self.rng = rng
        self.log_basis = log_basis
        unmeasured_mask = samples.unmeasured_mask
        self.log_values = np.log(np.where(unmeasured_mask, 1, samples.values))  # (sample, part)
        mean_logs = self.log_values.sum(0) / (~unmeasured_mask).sum(0)

        # Parts are updated in the order of `mean_logs`, so that draws do not depend on the column order.
        part_order = np.argsort(mean_logs, kind="stable")
        entry_samples, part_ranks = np.nonzero(unmeasured_mask[:, part_order])
        self.entry_parts = part_order[part_ranks]
        self.entry_indices = entry_samples, self.entry_parts
        self.incomplete_sample_indices, first_entries = np.unique(entry_samples, return_index=True)
        self.entry_offsets = np.append(first_entries, len(entry_samples))
        self.log_limits = np.log(samples.detection_limits[self.entry_indices])

        initial_logs = np.broadcast_to(mean_logs, self.log_values.shape)
        if samples.domain.closed:  # a composition may have any total, so each row gets its own offset
            row_offsets = np.mean(self.log_values - mean_logs, axis=1, where=~unmeasured_mask, keepdims=True)
            initial_logs = initial_logs + row_offsets
        upper_bounds = np.minimum(initial_logs[self.entry_indices], self.log_limits)
        self.log_values[self.entry_indices] = upper_bounds - rng.random(len(entry_samples))

    def initialize_latent(self) -> FloatArray:
        """Return latent coordinates (sample, 1, latent) from stochastic EM with independent samples.

        Ignoring the spatial correlation makes the iterations cheap, and suffices for the variances.
        """
        sample_count = len(self.log_values)
        factor_count = self.log_basis.shape[1]
        separate_sites = Sites(np.arange(sample_count, dtype=float)[:, None])
        identity_roots = [sparse.eye_array(sample_count, format="csr")] * factor_count
        latent = (self.log_values @ self.log_basis)[:, None]
        for _ in range(INITIAL_EM_ITERATION_COUNT):
            latent = self.sample_latent(
                separate_sites,
                compute_principal_factors(latent),
                identity_roots,
                nuggets=np.ones(factor_count),
                imputation_count=1,
                warmup_sweep_count=0,
            )
        return latent

    def sample_latent(
        self,
        sites: Sites,
        factors: LatentFactors,
        precision_roots: Iterable[sparse.csr_array],
        nuggets: Vector,
        imputation_count: int,
        warmup_sweep_count: int = WARMUP_SWEEP_COUNT,
    ) -> FloatArray:
        """Continue the chain, and return imputed latent coordinates (sample, imputation, latent).

        `precision_roots` and `nuggets` have one item per factor. The roots share one sparsity pattern.
        """
        factor_count = len(nuggets)
        scores = factors.compute_scores(self.log_values @ self.log_basis)
        site_means = sites.average_samples(scores)
        incomplete_site_indices, sample_to_incomplete_site = np.unique(
            sites.site_indices[self.incomplete_sample_indices], return_inverse=True
        )
        innovations = np.empty(site_means.shape)
        whitened_ones = np.empty(site_means.shape)
        for factor_index, precision_root in enumerate(precision_roots):
            innovations[:, factor_index] = precision_root @ site_means[:, factor_index]
            whitened_ones[:, factor_index] = precision_root.sum(1)
            root_columns = precision_root[:, incomplete_site_indices].tocsc()
            if factor_index == 0:
                root_values = np.empty((root_columns.nnz, factor_count))
            root_values[:, factor_index] = root_columns.data
        mean_precisions = np.square(whitened_ones).sum(0)

        entry_logs = self.log_values[self.entry_indices]
        kernel_arguments = (
            entry_logs,
            self.log_limits,
            self.entry_parts,
            self.entry_offsets,
            sample_to_incomplete_site,
            self.log_basis @ factors.weights,
            scores[self.incomplete_sample_indices],
            site_means[incomplete_site_indices],
            sites.sample_counts[incomplete_site_indices],
            nuggets,
            root_columns.indptr.astype(np.int64),
            root_columns.indices.astype(np.int32),
            root_values,
            innovations,
        )

        def run_sweeps(sweep_count: int) -> None:
            """Alternately draw each factor's unknown constant mean, and all entries."""
            for _ in range(sweep_count):
                noise = self.rng.standard_normal(factor_count) * mean_precisions**0.5
                mean_shifts = ((whitened_ones * innovations).sum(0) + noise) / mean_precisions
                innovations[:] -= whitened_ones * mean_shifts
                update_unmeasured(1 - self.rng.random(len(entry_logs)), *kernel_arguments)

        run_sweeps(warmup_sweep_count)
        latent = np.empty((len(self.log_values), imputation_count, factor_count))
        for imputation_index in range(imputation_count):
            run_sweeps(SWEEPS_PER_IMPUTATION)
            self.log_values[self.entry_indices] = entry_logs
            latent[:, imputation_index] = self.log_values @ self.log_basis
        return latent
