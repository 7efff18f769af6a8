"""From records to tables and pages. Nothing here loads a model or imports torch."""
