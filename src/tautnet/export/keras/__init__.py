"""A network as a Keras script."""
