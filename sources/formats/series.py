"""The pages that run through a series of files, as they are or as they are being written."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from .new_files import PATIENCE, NewFiles
from .stack import warn
from .tiff import Page, TiffReader, count_pages
from .watch import SETTLING, Watch


class Series:
    """Files in order. When followed, later files of the folder that `belongs` accepts join them."""

    def __init__(
        self,
        files: Sequence[Path],
        watch: Watch | None = None,
        belongs: Callable[[Path], bool] | None = None,
    ) -> None:
        self._watch = watch
        self._new_files = NewFiles(files[0], belongs) if watch and belongs else None
        self._waiting = deque(files[:1] if self._new_files else files)

    def pages(self) -> Iterator[Page | None]:
        """Every whole page once. None while a followed series has nothing new."""
        lost = False
        while self._waiting:
            with TiffReader(self._waiting.popleft()) as reader:
                for page in self._pages_of(reader):
                    if page is not None:
                        page.follows_loss, lost = lost, False
                    yield page
                if reader.is_cut:
                    lost = True
                    # A writer that is still at work when we stop has damaged nothing.
                    if not self._is_stopped() or self._waiting or self._is_stuck(reader):
                        warn(f"{reader.path} is truncated after {reader.count} whole page(s)")
                elif spare := reader.unlisted_bytes():
                    warn(
                        f"{reader.path} looks truncated: it lists one page and holds {spare} bytes "
                        "more, as when its writer did not close it"
                    )

    def _pages_of(self, reader: TiffReader) -> Iterator[Page | None]:
        watch = self._watch
        while watch:
            if page := reader.next_page(is_settled=False):
                watch.progress()
                yield page
                continue
            if reader.has_begun:
                watch.saw_part()
            if reader.runs_ahead():
                watch.copied = reader.path
            if self._is_superseded():
                # A page may have come between the two looks.
                while page := reader.next_page():
                    watch.progress()
                    yield page
                if not reader.is_cut or watch.waited() > PATIENCE or watch.has_expired():
                    return
            elif watch.has_expired():
                self._look_for_files(is_last_look=True)
                break
            yield None
        while page := reader.next_page(is_settled=not self._is_stopped() or bool(self._waiting)):
            if watch:
                watch.progress()
            yield page

    def _is_stopped(self) -> bool:
        return self._watch is not None and self._watch.stopped_at is not None

    def _is_stuck(self, reader: TiffReader) -> bool:
        return self._watch is not None and reader.has_begun and self._watch.waited() > SETTLING

    def _is_superseded(self) -> bool:
        """Whether the writer has moved on. An empty next file may only have been made ready."""
        if len(self._waiting) < 2:
            self._look_for_files()
        if len(self._waiting) != 1:
            return bool(self._waiting)
        return count_pages(self._waiting[0], 1) > 0

    def _look_for_files(self, is_last_look: bool = False) -> None:
        if self._new_files:
            self._waiting.extend(self._new_files.take(is_last_look))
