# Early layer readouts for robust knowledge distillation.
#
# download → prepare → train_teacher → select_teacher → teacher_outputs → train_student → report


include: "rules/common.smk"
include: "rules/data.smk"
include: "rules/teachers.smk"
include: "rules/students.smk"
include: "rules/report.smk"


rule all:
    default_target: True
    input:
        f"{RESULTS}/report.html",
        f"{RESULTS}/summary/status.txt",
        contact_sheets,


rule data:
    """Fetch, check and decode the datasets, and nothing more."""
    input:
        f"{RESULTS}/tables/table02.csv",
        contact_sheets,
