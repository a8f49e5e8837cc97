"""What SciPy's and AnnData's matrices share, in memory or stored."""
