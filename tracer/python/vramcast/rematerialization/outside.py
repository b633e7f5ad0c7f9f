"""One tensor that a call reads and that its tape did not make, as the call found it."""

from __future__ import annotations

from torch import Tensor, nn

from vramcast import job_rules
from vramcast.rematerialization.fingerprints import Fingerprint
from vramcast.rematerialization.tensors import (
    address_of,
    base_of,
    bytes_of,
    geometry_of,
    is_dense,
    is_freed,
    is_parameter,
    version_of,
    view_of,
)

LARGEST_COPY: int = job_rules.ask("largest_outside_copy")  # bytes

# The copies of copies that one playing of a call has made, by the id() of the first.
Scratch = dict[int, Tensor]


def _fills_storage(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()


class Outside:
    """outside_tensors.py says when it is copied, and when it is watched."""

    def __init__(self, tensor: Tensor) -> None:
        self.is_parameter = is_parameter(tensor) or is_parameter(base_of(tensor))
        self.tensor = tensor.detach()  # whatever is assigned to the original's .data
        self.is_dense = is_dense(tensor)
        self.version = version_of(tensor)
        self.address = address_of(tensor)
        self.is_spoiled = False
        self.fingerprint: tuple[Fingerprint, int] | None = None  # and its row in that
        self._copy: Tensor | None = None
        self._parameter = tensor if type(tensor) is nn.Parameter and self.is_dense else None

    @property
    def is_copied(self) -> bool:
        return self._copy is not None

    def is_small(self) -> bool:
        """Whether its storage is."""
        return self.tensor.untyped_storage().nbytes() <= LARGEST_COPY

    def take_fingerprint(self) -> None:
        """Unless it has no need of one."""
        if not self.is_copied and not is_freed(self.tensor):
            self.fingerprint = Fingerprint([self.tensor]), 0

    def copy(self, alias: Outside | None = None) -> None:
        """Its whole storage, unless that has been copied for an alias."""
        if self.is_dense:
            self._geometry = geometry_of(self.tensor)
        if alias is not None and alias.is_dense and self.is_dense:
            self._copy = alias._copy
        elif self.is_dense and not _fills_storage(self.tensor):
            self._copy = bytes_of(self.tensor).clone()
        else:
            self._copy = self.tensor.clone()

    def again(self, scratch: Scratch) -> Tensor:
        """A parameter is itself if it can be, since autocast may have a cast of it."""
        if self._copy is None:
            own = self._parameter
            return own if own is not None and own.is_set_to(self.tensor) else self.tensor.detach()
        is_first = id(self._copy) not in scratch
        if is_first:
            scratch[id(self._copy)] = self._copy.clone()
        whole = scratch[id(self._copy)]
        if not self.is_dense:
            return whole
        if whole.dtype is not self.tensor.dtype:
            return view_of(whole, self.tensor.dtype, self._geometry)
        if is_first and geometry_of(whole) == self._geometry:
            return whole
        return whole.as_strided(*self._geometry).detach()
