"""titer measures how much fine-tuning puts a behaviour into a model, or takes one out."""
