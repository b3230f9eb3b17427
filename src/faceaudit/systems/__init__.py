"""Recognisers, and the store of what they have embedded."""

from typing import TYPE_CHECKING

from faceaudit.extras import on_first_use
from faceaudit.systems.catalogue import load_system
from faceaudit.systems.protocol import ListSystem, System, is_list_system

__all__ = [
    "ListSystem",
    "Photo",
    "System",
    "embed_photos",
    "is_list_system",
    "is_store",
    "load_system",
    "open_store",
]

# The store needs polars and pydantic, which would cost every worker a second to import.
if TYPE_CHECKING:
    from faceaudit.systems.embed import embed_photos
    from faceaudit.systems.store import Photo, is_store, open_store
else:
    __getattr__ = on_first_use(__name__)
