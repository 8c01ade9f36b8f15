"""`ranvier report`: one HTML file about a finished run."""
