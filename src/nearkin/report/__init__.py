"""Pictures of a table, and the page that `nearkin evaluate --report` writes."""
