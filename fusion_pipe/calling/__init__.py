"""The parts of one call: what goes in and comes out, its process, and reading what a model wrote."""
