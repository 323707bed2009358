EXPORT = f"{RESULTS}/export/{{student}}"


rule export_model:
    input:
        trials=exported_runs,
    output:
        weights=f"{EXPORT}/model.safetensors",
        onnx=f"{EXPORT}/model.onnx",
        config=f"{EXPORT}/config.json",
    log:
        f"{LOGS}/export/{{student}}.log",
    conda:
        "../envs/train.yaml"
    resources:
        **export_resources(),
    params:
        origins=lambda wildcards: jobs.origins(export_folder(wildcards)),
    script:
        "../workflow/scripts/export.py"


rule model_card:
    """It quotes other runs' scores, so it is redone whenever the report is."""
    input:
        scores=f"{RESULTS}/summary/runs.csv",
        model=rules.export_model.output,
    output:
        card=f"{EXPORT}/README.md",
    log:
        f"{LOGS}/export/{{student}}.card.log",
    localrule: True
    conda:
        "../envs/tools.yaml"
    resources:
        mem_mb=1000,
        runtime=5,
    params:
        config=config_json,
    script:
        "../workflow/scripts/model_card.py"
