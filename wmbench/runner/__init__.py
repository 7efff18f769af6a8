"""From a task to records: the plan, the pipeline and the aggregation."""
