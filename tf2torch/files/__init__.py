"""Finding, indexing and reading record files."""
