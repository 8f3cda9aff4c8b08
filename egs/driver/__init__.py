"""The stages that all recipes share."""
