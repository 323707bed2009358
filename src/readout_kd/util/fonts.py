"""Fonts for plots that show names in any script."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from matplotlib import font_manager, rc_context
from matplotlib.ft2font import FT2Font

from readout_kd.util.progress import log

DEFAULT = "DejaVu Sans"


@contextmanager
def fonts_for(texts: Iterable[str]) -> Iterator[None]:
    """Figures that are built and saved inside fall back on installed fonts that have `texts`."""
    missing = {character for text in texts for character in text if character.isprintable()}
    families = []
    for family, file in _regular_fonts():
        if not missing:
            break
        font = FT2Font(file)
        if drawn := {character for character in missing if font.get_char_index(ord(character))}:
            families.append(family)
            missing -= drawn
    if missing:
        log.warning(
            "No installed font has %s, so plots show boxes in their place. Install one, such as "
            "Noto Sans CJK, and delete matplotlib's cache of fonts.",
            " ".join(sorted(missing)[:10]),
        )
    with (
        rc_context({"font.family": list(dict.fromkeys([DEFAULT, *families]))}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings(
            "ignore", r"Glyph \d+ .*missing from|Matplotlib currently does not support"
        )
        yield


def _regular_fonts() -> Iterator[tuple[str, str]]:
    installed = {
        font.name
        for font in font_manager.fontManager.ttflist
        if (font.style, font.weight) == ("normal", 400)
    }
    # Last Resort claims every character, and draws each as a box.
    others = sorted(name for name in installed if not name.startswith(("Last Resort", ".")))
    for family in [DEFAULT, *sorted(others, key=lambda name: "Sans" not in name)]:
        yield family, font_manager.findfont(font_manager.FontProperties(family=[family]))
