"""What a user writes, and the stages that it is compiled to."""
