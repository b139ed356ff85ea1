"""What a job depends on, and the journal that ties kept work to it."""
