"""A file for HDF5 to write to, which cannot fail while HDF5 uses it."""

import io
from collections.abc import Buffer
from pathlib import Path


class DeferredErrorFile(io.FileIO):
    """A file that raises a write error only on exit, because HDF5 can abort the process on such an error.

    From the first error on, writes are kept in memory, and reads return them. HDF5 reads its own metadata
    back, and would otherwise parse bytes that were never written. The caller checks `error` to stop early.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path, "r+")
        self.error: OSError | None = None
        self._unwritten: list[tuple[int, bytes]] = []  # by offset, in the order of the writes

    def write(self, data: Buffer) -> int:
        content = memoryview(data).cast("B")
        start = self.tell()
        remaining = content
        while remaining and not self.error:
            try:
                remaining = remaining[super().write(remaining) :]
            except OSError as error:
                self.error = error.with_traceback(None)
        if self.error:
            self._unwritten.append((start, bytes(content)))
            self.seek(start + len(content))
        return len(content)

    def readinto(self, buffer: Buffer) -> int:
        destination = memoryview(buffer).cast("B")
        start = self.tell()
        stop = start + len(destination)
        read_count = super().readinto(destination)
        destination[read_count:] = bytes(len(destination) - read_count)  # HDF5 expects zeros past the end
        for offset, content in self._unwritten:
            overlap_start = max(offset, start)
            overlap_stop = min(offset + len(content), stop)
            if overlap_start < overlap_stop:
                overlap = content[overlap_start - offset : overlap_stop - offset]
                destination[overlap_start - start : overlap_stop - start] = overlap
        self.seek(stop)
        return len(destination)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error.with_traceback(None)
            return size or 0

    def __exit__(self, *_: object) -> None:
        self.close()
        if self.error:
            raise self.error
