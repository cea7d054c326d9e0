"""A pack's index mapping, without the data."""

import math
from collections.abc import Iterator, Sequence

from .._args.shapes import MAX_SIZE, normalized_axis, sizes
from .._stored import stored_by_public_name
from ..errors import ArgumentError, BoundsError, ShapeError


@stored_by_public_name
class PackEnumerator:
    """Walk a pack's index mapping, row-major over the output, as a compiler does to fold constants.

    A new enumerator is started. Iterating yields `(inp_num, inp_element, out_element)` from the
    start and leaves the cursor alone, and `len` is the count. Elements are row-major flat indices.

    Parameters
    ----------
    input_shape
        The shape of each input.
    output_shape
        `input_shape` with the number of inputs inserted at `axis`.
    axis
        The new axis. A negative one counts from the end of `output_shape`.

    Examples
    --------
    >>> list(tk.PackEnumerator((2,), (2, 2), axis=1))
    [(0, 0, 0), (1, 0, 1), (0, 1, 2), (1, 1, 3)]
    """

    __slots__ = ("_count", "_num_inputs", "_position", "_run_length")

    def __init__(self, input_shape: Sequence[int], output_shape: Sequence[int], axis: int) -> None:
        inputs, output = sizes("input_shape", input_shape), sizes("output_shape", output_shape)
        axis = normalized_axis(axis, len(inputs) + 1)
        if len(output) != len(inputs) + 1 or output[:axis] + output[axis + 1 :] != inputs:
            raise ShapeError(
                f"output_shape must be input_shape {inputs} with the number of inputs inserted at"
                f" axis {axis}, got {output}"
            )
        self._count = math.prod(output)
        if self._count > MAX_SIZE:
            raise ArgumentError(f"output_shape must have at most 2**63 - 1 elements, got {output}")
        self._num_inputs = output[axis]
        self._run_length = math.prod(inputs[axis:])
        self._position = 0

    def start(self) -> None:
        """Rewind to the first element."""
        self._position = 0

    def valid(self) -> bool:
        """Whether there is an element to read. Reading or advancing without one is an error."""
        return self._position < self._count

    def advance(self) -> None:
        """Move to the next element of the output."""
        self._position = self.out_element() + 1

    def inp_num(self) -> int:
        """Which input the element comes from."""
        return self._mapping(self.out_element())[0]

    def inp_element(self) -> int:
        """The element's index in that input."""
        return self._mapping(self.out_element())[1]

    def out_element(self) -> int:
        """The element's index in the output."""
        if not self.valid():
            raise BoundsError(f"the enumerator is past the last of its {self._count} elements")
        return self._position

    def _mapping(self, position: int) -> tuple[int, int, int]:
        run, within = divmod(position, self._run_length)
        outer, number = divmod(run, self._num_inputs)
        return number, outer * self._run_length + within, position

    def __iter__(self) -> Iterator[tuple[int, int, int]]:
        return map(self._mapping, range(self._count))

    def __len__(self) -> int:
        return self._count
