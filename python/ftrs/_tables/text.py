"""Plain text files, as tables with one column."""

from collections.abc import Callable, Iterator
from functools import partial

from .. import _core
from ..errors import DataError
from .base import BLOCK_BYTES, Block, Table


class TextTable(Table):
    """Each line is a row, or with `is_document` the whole file is."""

    def __init__(self, name: str, chunks: Iterator[bytes], is_document: bool) -> None:
        self._name, self._chunks, self._is_document = name, chunks, is_document

    def iter_blocks(self) -> Iterator[Callable[[], Block]]:
        block_bytes = _core.MAX_TEXT_BYTES + 1 if self._is_document else BLOCK_BYTES
        for lines in _core.LineBlocks(self._name, self._chunks, block_bytes):
            yield partial(self._create_block, *lines.get_content())

    def _create_block(self, first_line: int, content: bytes) -> Block:
        try:
            text = content.decode()
        except UnicodeDecodeError as error:
            line = first_line + content.count(b"\n", 0, error.start)
            raise DataError(
                f"line {line} of {self._name} cannot be decoded. Name the right encoding "
                "with encoding= (-encoding)"
            ) from None
        texts = [text] if self._is_document else text.split("\n")
        rows = {line: x for line, x in enumerate(texts, first_line) if x.strip()}
        return Block([_core.Column(rows.values(), 0)], lambda _: [], get_lines=lambda: [*rows])
