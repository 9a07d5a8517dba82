"""What stands on single runs: reports, sweeps and the papers' tables."""
