"""The stages that datasets are made of, each with its cursor."""
