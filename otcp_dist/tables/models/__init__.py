"""The user's model: loading it, giving it the inputs that it was fitted on, and checking its answers."""
