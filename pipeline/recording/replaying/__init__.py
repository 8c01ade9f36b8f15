"""Running a recording's nodes again."""
