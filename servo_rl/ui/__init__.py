"""What people see: the dashboard, result tables and the report."""
