rule runs:
    input:
        all_results,
