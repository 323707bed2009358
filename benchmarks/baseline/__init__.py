"""Plain PyTorch with DomainBed's settings, as a researcher would write it."""
