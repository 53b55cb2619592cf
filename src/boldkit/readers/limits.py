"""Sizes past which an input is refused from its header, before anything is allocated."""

MAX_VOXELS = 50_000_000
MAX_FRAMES = 100_000
MAX_REGIONS = 20_000
MAX_SERIES_VALUES = 100_000_000
MAX_TABLE_BYTES = 100_000_000
MAX_TABLE_CELLS = 20_000_000

SHORTEST_TR = 0.02
LONGEST_TR = 30.0
