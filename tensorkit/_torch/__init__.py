"""What tensorkit.torch and tensorkit.pyg are made of: a package for each subject."""
