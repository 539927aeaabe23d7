"""What every part shares: errors, values, files, statistics, tables and pages."""
