"""Shell commands as filters, for the `streaming` built-in and for any job."""
