"""SavedModels, both ways."""
