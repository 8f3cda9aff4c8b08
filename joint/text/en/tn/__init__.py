"""Text normalisation (TN) rules of English, with a module for each semiotic class."""
