"""The exception that reports invalid input to the user."""


class InputError(ValueError):
    """Invalid input. The message is one line that states the cause and the remedy."""
