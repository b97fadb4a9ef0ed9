"""Font sizes and label truncation, shared by charts and maps."""

TEXT_SIZE, TITLE_SIZE = 14, 17  # pixels
SUBTITLE_GAP = 12  # pixels between a heading and the subtitle that follows it on the same line


def truncate_label(label: str, max_length: int = 32) -> str:
    """Fit a user's text on one line, by replacing its middle with an ellipsis.

    Both ends are kept, because names often differ only at one end.

    Parameters
    ----------
    label : str
        Unprintable characters become spaces.
    max_length : int
        In characters.

    Returns
    -------
    str
    """
    label = "".join(character if character.isprintable() else " " for character in label)
    if len(label) <= max_length:
        return label
    prefix_length, suffix_length = max_length // 2, (max_length - 1) // 2
    return f"{label[:prefix_length]}…{label[len(label) - suffix_length :]}"
