"""Encodes the memory document as JSON, compressed inside a JSON wrapper when it is large."""

import base64
import json
import zlib

from triage.errors import ConfigError
from triage.memory.schema import FORMAT, MemoryDocument

MAX_UNCOMPRESSED_LENGTH = 250_000  # characters


class NewerFormatError(ConfigError):
    """A later release wrote this memory."""


def serialize_document(document: MemoryDocument) -> str:
    """Serialize `document` as JSON, which is identical for equal documents."""
    return document.model_dump_json(exclude_defaults=True)


def encode_document(document_json: str) -> str:
    """Return the text to store for `document_json`, the result of `serialize_document`."""
    if len(document_json) <= MAX_UNCOMPRESSED_LENGTH:
        fields = json.loads(document_json)
    else:
        fields = {"zlib": base64.b64encode(zlib.compress(document_json.encode())).decode()}
    return json.dumps({"format": FORMAT} | fields) + "\n"


def decode_document(text: str, location: str) -> MemoryDocument:
    """Decode stored `text` of any known format. Raise `ValueError` if it is corrupt."""
    fields = json.loads(text)
    if not isinstance(fields, dict):
        raise ValueError("Memory is not a JSON object.")
    version = fields.pop("format", FORMAT)
    if isinstance(version, int) and version > FORMAT:
        raise NewerFormatError(
            f"Memory at {location} has format {version}, and this sweny knows {FORMAT}: upgrade sweny."
        )
    if "zlib" in fields:
        try:
            return MemoryDocument.model_validate_json(zlib.decompress(base64.b64decode(str(fields["zlib"]))))
        except zlib.error as error:
            raise ValueError(str(error)) from error
    document = MemoryDocument.model_validate(fields)
    if version == 1:
        # Later formats only add fields. Old tickets are listed again, since their samples may now parse differently.
        for index in document.indexes.values():
            index.upgraded = True
    return document
