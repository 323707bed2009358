rule report:
    """Which tables and figures there are depends on the config, so only the main ones are named."""
    input:
        images=REPORT.needs(IMAGES),
        teachers=REPORT.needs(TEACHER),
        selections=REPORT.needs(SELECTION),
        students=REPORT.needs(STUDENT),
        exports=REPORT.needs(EXPORT),
    output:
        report(REPORT.output, category="Report"),
        report(f"{RESULTS}/summary/runs.csv", category="Tables"),
        report(f"{RESULTS}/tables/claims.csv", category="Tables"),
        report(f"{RESULTS}/tables/table02.csv", category="Tables"),
        report(f"{RESULTS}/tables/table03.csv", category="Tables"),
    log:
        f"{LOGS}/report.log",
    localrule: True
    conda:
        "../envs/tools.yaml"
    resources:
        mem_mb=2000,
        runtime=10,
    params:
        config=settings,
    script:
        "../workflow/scripts/report.py"


rule figures:
    """The report from whatever results exist. With no inputs, it can't start any other job."""
    log:
        f"{LOGS}/figures.log",
    localrule: True
    conda:
        "../envs/tools.yaml"
    resources:
        mem_mb=2000,
        runtime=10,
    params:
        config=settings,
    script:
        "../workflow/scripts/report.py"


rule check:
    """A diverged run holds up no other job, but it must not end in a successful exit."""
    input:
        f"{RESULTS}/summary/runs.csv",
    output:
        status=f"{RESULTS}/summary/status.txt",
    log:
        f"{LOGS}/check.log",
    localrule: True
    conda:
        "../envs/tools.yaml"
    resources:
        mem_mb=1000,
        runtime=5,
    params:
        config=settings,
    script:
        "../workflow/scripts/check.py"
