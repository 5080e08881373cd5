"""pandera schemas: for prediction tables, built from the config, and for the reports."""
