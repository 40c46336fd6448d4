"""The text of a file that a user saved."""

from yaml.reader import Reader


class _Reader(Reader):
    def check_printable(self, data: str) -> None:
        """That is for whatever parses the text, which can name the line."""


def text_of(data: bytes) -> str:
    """UTF-8, or UTF-16 with a BOM, as Windows PowerShell writes. Raises yaml's ReaderError otherwise."""
    text: str = _Reader(data).prefix(len(data))
    return text.removeprefix("\ufeff").removesuffix("\0")
