"""Final models: trained on every domain, so their accuracy on a new one is an estimate."""

from collections.abc import Iterator

from readout_kd.analysis.paper_tables import dataset_heading, seeds_note
from readout_kd.analysis.results import Results
from readout_kd.analysis.statistics import estimate, measured
from readout_kd.analysis.table import Cell, Table

EXPECTED = (
    "A final model has seen every domain, so nothing is left to test it on. Its expected accuracy "
    "on a new domain is the mean held-out accuracy of the same method, with one domain left out "
    "at a time. A domain unlike any of these may score lower."
)


def final_tables(results: Results) -> Iterator[Table]:
    if not results.experiment.final:
        return
    table = Table(
        "final_models",
        "Final models",
        ["Dataset", "Method", "Expected on a new domain (%)", "Validation (%)", "Export"],
        notes=[EXPECTED, seeds_note(results)],
    )
    for teacher in [None, *results.teachers]:
        for series in results.series("student", teacher):
            for dataset in results.plan.held_out:
                run = results.run(series, results.plan.final_fold(dataset))
                folder = results.plan.export_folder(run.settings) if run else None
                cells: list[Cell] = [
                    estimate(results, measured(results, series), [dataset]),
                    run.val_acc if run else None,
                    folder.relative_to(results.plan.root).as_posix() if folder else None,
                ]
                heading = dataset_heading(results, dataset)
                table.add([heading, results.title(series), *cells], teacher)
    yield table
