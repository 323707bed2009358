"""One update rule per file. `readout_kd.catalog` names them."""
