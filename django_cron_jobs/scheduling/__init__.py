"""What a schedule means: its definition, its due times, and merging edits. No database."""
