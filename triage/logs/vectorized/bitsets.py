"""Bitsets with one bit per byte of a text. numpy processes 64 bits at a time, much faster than a boolean array."""

import numpy as np

from triage.logs.vectorized.tables import Array

WORD_BITS = 64  # a text's length must be a multiple of this

# Maps each 16-bit integer to its bit reversal.
_BIT_REVERSAL_TABLE = np.packbits(
    np.unpackbits(np.arange(1 << 16, dtype="<u2").view(np.uint8), bitorder="little"), bitorder="big"
).view(">u2").astype("<u2")  # fmt: skip


def pack_bits(flags: Array) -> Array:
    return np.packbits(flags, bitorder="little").view("<u8")


def unpack_bits(bits: Array) -> Array:
    return np.unpackbits(bits.view(np.uint8), bitorder="little").view(bool)


def find_set_bits(bits: Array) -> Array:
    """Return the indexes of the set bits. Optimized for sparse `bits`."""
    octets = bits.view(np.uint8)
    nonzero_octets = (octets != 0).nonzero()[0]
    bit_indexes = unpack_bits(octets.take(nonzero_octets)).nonzero()[0]
    return nonzero_octets.take(bit_indexes >> 3) * 8 + (bit_indexes & 7)  # type: ignore[no-any-return]


def shift_forward(bits: Array) -> Array:
    """Return `bits` shifted one position toward the end of the text."""
    shifted = bits << 1
    shifted[1:] |= bits[:-1] >> (WORD_BITS - 1)
    return shifted


def shift_backward(bits: Array, distance: int = 1) -> Array:
    """Return `bits` shifted `distance` positions toward the start of the text."""
    shifted = bits >> distance
    shifted[:-1] |= bits[1:] << (WORD_BITS - distance)
    return shifted


def select_runs(seeds: Array, runs: Array) -> Array:
    """Return the runs of set bits in `runs` that contain a bit of `seeds`."""
    filled = fill_to_run_end(seeds, runs)
    return _reverse_bits(fill_to_run_end(_reverse_bits(filled), _reverse_bits(runs)))


def _reverse_bits(bits: Array) -> Array:
    reversed_bits: Array = _BIT_REVERSAL_TABLE.take(bits.view("<u2")[::-1], mode="wrap")
    return reversed_bits.view("<u8")


def fill_to_run_end(seeds: Array, runs: Array) -> Array:
    """Return the bits from each seed to the end of its run. Adding a bit to a run of ones carries through the run."""
    filled: Array = ((runs + seeds) ^ runs) & runs | seeds
    while True:  # a run may continue in the next word
        carried = (filled[:-1] >> (WORD_BITS - 1)) & runs[1:] & ~filled[1:]
        if not carried.any():
            return filled
        filled[1:] |= ((runs[1:] + carried) ^ runs[1:]) & runs[1:]
