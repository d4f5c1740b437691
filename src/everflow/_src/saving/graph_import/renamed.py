"""Op types that are compositions of others."""
