"""Final models: trained on every source domain, so their accuracy on a new one is an estimate."""

from collections.abc import Iterator

from readout_kd.analysis.choice import export_choice
from readout_kd.analysis.paper_tables import dataset_heading, pool_notes, seeds_note
from readout_kd.analysis.results import Results
from readout_kd.analysis.scope import Scope
from readout_kd.analysis.statistics import estimate, measured
from readout_kd.analysis.table import Cell, Table

EXPECTED = (
    "A final model is not tested on a new domain itself. Its expected accuracy there is the mean "
    "accuracy of the same method on the domains that were held out, one at a time. A domain "
    "unlike any of these may score lower."
)
VALIDATION = (
    "Validation is same-domain. The model didn't train on those images, but they chose its "
    "checkpoint, so that score is a little high."
)
EXPECTED_COLUMN, TEST_COLUMN = "Expected on a new domain (%)", "Same-domain test (%)"


def final_tables(results: Results) -> Iterator[Table]:
    if not results.experiment.final:
        return
    plan = results.plan
    shifted = Scope.NEW_DOMAIN in results.pools
    tested = any(results.fold_scope(plan.final_fold(name)) is Scope.TEST for name in plan.held_out)
    columns = ["Dataset", "Method", *[EXPECTED_COLUMN] * shifted, "Validation (%)", "Export"]
    table = Table(
        "final_models",
        "Final models",
        [*columns, *[TEST_COLUMN] * tested],
        notes=[*[EXPECTED] * shifted, VALIDATION, *pool_notes(results)],
    )
    table.notes += [seeds_note(results)] * shifted
    for teacher in [None, *results.teachers]:
        for series in results.series("student", teacher):
            for dataset, held_out in plan.held_out.items():
                run = results.run(series, plan.final_fold(dataset))
                folder = plan.export_folder(run.settings) if run else None
                if folder and len({spec.label for spec in plan.exports[folder]}) > 1:
                    choice = export_choice(results, folder)
                    folder = folder if choice and choice.series == series else None
                expected = estimate(results, measured(results, series), [dataset])
                cells: dict[str, Cell] = {
                    "Dataset": dataset_heading(results, dataset),
                    "Method": results.title(series),
                    EXPECTED_COLUMN: expected if held_out else None,
                    "Validation (%)": run.val_acc if run else None,
                    "Export": folder.relative_to(plan.root).as_posix() if folder else None,
                    TEST_COLUMN: run.test_acc if run else None,
                }
                table.add([cells[column] for column in table.columns], teacher)
    yield table
