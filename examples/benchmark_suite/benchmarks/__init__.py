"""A small benchmark suite: one folder a model, each with a class called Model."""
