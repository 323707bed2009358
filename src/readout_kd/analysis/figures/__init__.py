"""One kind of plot per file. Each yields nothing if the results lack what it shows."""
