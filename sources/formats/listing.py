"""The TIFFs of a folder or a pattern that may be the movie, now and as more appear."""

import fnmatch
from collections.abc import Callable
from pathlib import Path

from ranvier.pipeline import InputError

from . import strays
from .folder import choose_series, pattern_of
from .names import stem_of, tiffs_in
from .stack import NotYet, warn


class Listing:
    """A folder's TIFFs that may be the movie: no previews, unless the pattern asks for them."""

    def __init__(self, path: Path, folder: Path, pattern: str | None, is_growing: bool) -> None:
        self.notes: list[str] = []
        self.facts: list[str] = []
        self._pattern = pattern
        self.files = list(filter(self._matches, tiffs_in(folder)))
        self._known = set(self.files)
        wants_previews = strays.names_preview(pattern or "")
        previews = [] if wants_previews else list(filter(strays.is_preview, self.files))
        is_routine = all(map(strays.is_vendor_preview, previews))
        self._leave_out(previews, "previews", self.facts if is_routine else self.notes)
        if not is_growing and not (pattern and self.files):
            strays.refuse_unread_folder(folder, self.files)
        elif not self.files:
            strays.refuse_thorimage_raw(folder)
        if not self.files:
            but = f" but previews, such as {previews[0].name}" if previews else ""
            raise NotYet if is_growing else InputError(f"{path} holds no TIFF files{but}")
        patterns = set(map(pattern_of, self.files)) if is_growing and not pattern else set()
        # A series may have only its first file so far. "movie" may come before "movie_1".
        if heads := {name[:-2] for name in patterns if "*" in name}:
            unnumbered = {name for name in patterns - heads if "*" not in name}
            unlike = [file for file in self.files if pattern_of(file) in unnumbered]
            self._leave_out(unlike, "named unlike the series", self.notes)

    def series(self) -> tuple[list[Path], Callable[[Path], bool]]:
        """The movie's files, and a test for any file, which tells of a new one that fails it."""
        files, is_alike = (
            (self.files, self._matches) if self._pattern else choose_series(self.files, self.notes)
        )
        chosen, are_previews = set(files), strays.names_preview(stem_of(files[0]))

        def belongs(file: Path) -> bool:
            if file in self._known:
                return file in chosen
            if is_alike(file) and (are_previews or not strays.names_preview(stem_of(file))):
                return True
            if self._matches(file) and not strays.is_vendor_preview(file):
                self._known.add(file)
                warn(strays.left_out([file], "named unlike the series"))
            return False

        return files, belongs

    def _matches(self, file: Path) -> bool:
        return not self._pattern or fnmatch.fnmatch(file.name, self._pattern.replace("[", "[[]"))

    def _leave_out(self, files: list[Path], why: str, told: list[str]) -> None:
        if unwanted := set(files):
            told.append(strays.left_out(files, why))
            self.files = [file for file in self.files if file not in unwanted]
