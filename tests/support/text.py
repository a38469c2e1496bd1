"""Text as keyboards for other scripts write it."""


def wide(text):
    """Return ASCII text in full-width forms."""
    return "".join("\u3000" if each == " " else chr(ord(each) + 0xFEE0) for each in text)
