"""What forking needs to hear from the recording of this process."""

from __future__ import annotations

TYPE_CHECKING = False  # importing `typing` would slow every interpreter's start
if TYPE_CHECKING:
    from typing import Protocol

    class Listener(Protocol):
        """Is told in the order of the list."""

        def on_cuda(self) -> None:
            """CUDA has started."""

        def on_close(self) -> None:
            """The recording is about to be closed."""


listeners: list[Listener] = []
