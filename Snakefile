# Early layer readouts for robust knowledge distillation.
#
# download → prepare → train_teacher → select_teacher → teacher_outputs → train_student → report
#                                                                        train_student → export


include: "rules/common.smk"
include: "rules/resources.smk"
include: "rules/data.smk"
include: "rules/teachers.smk"
include: "rules/students.smk"
include: "rules/report.smk"
include: "rules/export.smk"


rule all:
    default_target: True
    input:
        f"{RESULTS}/report.html",
        f"{RESULTS}/summary/status.txt",
        contact_sheets,
        model_cards if experiment.final else [],


rule export:
    """The final models ready to ship, or every student if the config asks for none."""
    input:
        model_cards,
