"""The exception whose message is shown to users."""


class TissueError(ValueError):
    """Invalid input or an infeasible request. The message names the cause and the remedy."""
