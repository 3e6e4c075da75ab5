"""Keeping the books: the audit, the archive, backups and reports."""
