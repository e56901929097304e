"""The configuration of a run: chain lengths, and limits on memory and work."""

from dataclasses import dataclass, field, fields, replace
from math import ceil

from bayesunmix.core.errors import InputError
from bayesunmix.core.validation import validate_integer

DEFAULT_CHAIN_COUNT = 2
DEFAULT_KEPT_DRAW_COUNT = 200
DEFAULT_KEPT_BYTES = 2**27  # the default number of kept draws is reduced to fit in this size
# The intervals of totals need this many kept draws, so the reduction stops here if they fit on a disk.
MIN_KEPT_DRAW_COUNT = 40
MAX_DEFAULT_KEPT_BYTES = 2**33
MAX_KEPT_BYTES = 2**37
MAX_ITERATION_COUNT = 100_000  # of all chains, warm-up included
DEFAULT_EXTENSION_FACTORS = (2, 4)  # multiples of the first run's draws


@dataclass(frozen=True, kw_only=True)
class ResourceLimits:
    """Limits on the memory and work of `unmix`. With a fixed seed, other limits can give other draws.

    Parameters
    ----------
    max_in_memory_pixels, max_in_memory_values : int
        A cube within both is read whole. Of a larger one, the global stage reads a sample of pixels.
    max_sample_pixels : int
        Size of that uniform sample, and of the sample on which NMF learns its endmembers.
    max_scan_window_pixels : int
        Pixels that one task reads while the sample is drawn.
    max_block_pixels : int, optional
        Pixels that are sampled together. Each model also has a limit of its own.
    max_in_memory_store_bytes : int
        Maps and draws beyond this size are stored in a temporary directory.
    max_extension_values : int
        Fractions that may be drawn in all when unconverged chains are extended.
    """

    max_in_memory_pixels: int = 2**17
    max_in_memory_values: int = 2**24
    max_sample_pixels: int = 20_000
    max_scan_window_pixels: int = 2**18
    max_block_pixels: int | None = None
    max_in_memory_store_bytes: int = 2**28
    max_extension_values: int = 10**8

    def __post_init__(self) -> None:
        for limit in fields(self):
            value = getattr(self, limit.name)
            if value is not None or limit.default is not None:
                validate_integer(limit.name, value, 1 if limit.name.endswith("pixels") else 0)

    def cap_block_size(self, block_size: int) -> int:
        """Return a model's `block_size`, reduced to `max_block_pixels`."""
        return min(block_size, self.max_block_pixels or block_size)


@dataclass(frozen=True)
class SamplerConfig:
    """The sampling keywords of `unmix`, validated, with every default resolved."""

    sampler: str
    draws: int
    tune: int
    chains: int
    cores: int
    keep_draws: int
    limits: ResourceLimits = field(default_factory=ResourceLimits)

    def to_settings(self) -> dict[str, str | int]:
        """Return the entries that a result's `settings` record."""
        return {name: value for name, value in vars(self).items() if name != "limits"}


def get_default_draw_count(pixel_count: int) -> int:
    """Return the draws per chain: 250 for a small scene, down to 100 for a large one."""
    return 50 * min(max(30_000 // pixel_count, 2), 5)


def _get_default_kept_draw_count(draw_bytes: int) -> int:
    min_count = min(MIN_KEPT_DRAW_COUNT, MAX_DEFAULT_KEPT_BYTES // draw_bytes)
    return min(DEFAULT_KEPT_DRAW_COUNT, max(DEFAULT_KEPT_BYTES // draw_bytes, min_count, 1))


def build_sampler_config(
    sampler: str,
    *,
    draws: int | None,
    tune: int | None,
    chains: int | None,
    keep_draws: int | None,
    cores: int,
    limits: ResourceLimits,
    default_length: tuple[int, int],
    draw_bytes: int,
) -> SamplerConfig:
    """Validate the sampling keywords of `unmix`, and replace each None by its default.

    `default_length` is the model's default (draws, tune), and `draw_bytes` the size of one draw of all
    pixels' fractions.
    """
    default_draws, default_tune = default_length
    chains = validate_integer("chains", DEFAULT_CHAIN_COUNT if chains is None else chains, 1)
    if keep_draws is None:
        keep_draws = _get_default_kept_draw_count(draw_bytes)
    keep_draws = validate_integer("keep_draws", keep_draws, 0)
    if draws is None:
        draws = max(default_draws, ceil(keep_draws / chains))
    draws = validate_integer("draws", draws, 4)
    tune = validate_integer("tune", default_tune if tune is None else tune, 0)
    keep_draws = min(keep_draws, chains * draws)
    iteration_count = chains * (draws + tune)
    if iteration_count > MAX_ITERATION_COUNT:
        raise InputError(
            f"chains * (draws + tune) is {iteration_count:,}, above the limit of {MAX_ITERATION_COUNT:,}; "
            "reduce one of them"
        )
    if keep_draws * draw_bytes > MAX_KEPT_BYTES:
        raise InputError(
            f"keep_draws is {keep_draws}, which exceeds the limit of {MAX_KEPT_BYTES // 2**30} GiB for this "
            f"cube; expected at most {MAX_KEPT_BYTES // draw_bytes}"
        )
    return SamplerConfig(sampler, draws, tune, chains, cores, keep_draws, limits)


def list_extended_configs(
    config: SamplerConfig, factors: tuple[int, ...], values_per_draw: int
) -> list[SamplerConfig]:
    """Return `config` with its draws multiplied by each of `factors`, as far as the limits allow."""
    max_iteration_count = min(MAX_ITERATION_COUNT, config.limits.max_extension_values // values_per_draw)
    extended_configs = [replace(config, draws=factor * config.draws) for factor in factors]
    return [
        extended
        for extended in extended_configs
        if extended.chains * (extended.draws + extended.tune) <= max_iteration_count
    ]
