"""A picture of what the model will see: domains by classes, and a strip of training views."""

from pathlib import Path

import numpy as np
import torch
from matplotlib import rc_context
from matplotlib.figure import Figure

from readout_kd.batches.augment import training_images
from readout_kd.batches.store import ImageStore
from readout_kd.batches.views import draw_augmentation
from readout_kd.spec.settings import Augmentation
from readout_kd.util.files import atomic
from readout_kd.util.fonts import fonts_for
from readout_kd.util.names import shortened

COLUMNS = 12
MAX_ROWS = 120
CELL_INCHES = 1.0


def draw_contact_sheet(store: ImageStore, augment: Augmentation, path: Path) -> None:
    domains, rng = len(store.domains), np.random.default_rng(0)
    columns = min(COLUMNS, max(len(store.classes), 6))
    shown = min(len(store.classes), columns * max(1, MAX_ROWS // domains))
    # Each band is a title, a heading for each column, and for each domain a row of images.
    bands = []
    for start in range(0, shown, columns):
        labels = range(start, min(start + columns, shown))
        cells = [[_example(store, domain, label) for label in labels] for domain in range(domains)]
        title = f"Classes {start + 1} to {labels.stop} of {len(store.classes)}"
        bands.append((title, [store.classes[label] for label in labels], cells))
    views = []
    for domain in range(domains):
        rows = np.repeat(rng.choice(np.flatnonzero(store.domain_of_row == domain)), columns - 1)
        pixels = store.images[rows]
        batch = draw_augmentation(rng, store.sizes[rows], augment) | {"pixels": pixels}
        images = training_images({name: torch.from_numpy(array) for name, array in batch.items()})
        views.append([pixels[0], *(images * 255).round().byte().permute(0, 2, 3, 1).numpy()])
    bands.append(("Training views", ["stored", *["view"] * (columns - 1)], views))

    size = store.images.shape[1]
    names = [*store.domains, *store.classes[:shown]]
    band_inches = domains * CELL_INCHES + 0.7
    with rc_context({"text.parse_math": False, "font.size": 8}), fonts_for(names):
        figure = Figure(
            (columns * CELL_INCHES + 1.4, band_inches * len(bands)), layout="constrained"
        )
        for axes, (title, headings, cells) in zip(figure.subplots(len(bands)), bands, strict=True):
            sheet = np.full((domains, size, columns, size, 3), 255, np.uint8)
            for domain, row in enumerate(cells):
                for column, cell in enumerate(row):
                    if cell is None:
                        axes.text(
                            column + 0.5, domain + 0.5, "none", ha="center", color="firebrick"
                        )
                    else:
                        sheet[domain, :, column] = cell
            axes.imshow(sheet.reshape(domains * size, -1, 3), extent=(0, columns, domains, 0))
            axes.set_title(title, loc="left", fontweight="bold")
            axes.set_xticks(np.arange(len(headings)) + 0.5, map(shortened, headings))
            axes.set_yticks(np.arange(domains) + 0.5, map(shortened, store.domains))
            axes.hlines(range(1, domains), 0, columns, "white")
            axes.vlines(range(1, columns), 0, domains, "white")
            axes.tick_params(length=0, labeltop=True, labelbottom=False)
            axes.set_frame_on(False)
        with atomic(path) as draft:
            figure.savefig(draft, dpi=100, bbox_inches="tight")


def _example(store: ImageStore, domain: int, label: int) -> np.typing.NDArray[np.uint8] | None:
    rows = np.flatnonzero((store.domain_of_row == domain) & (store.labels == label))
    return store.images[rows[len(rows) // 2]] if len(rows) else None
