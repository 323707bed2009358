"""One update rule per file. `readout_kd.spec.catalog` names them."""
