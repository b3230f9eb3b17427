"""Recognisers, and the store of what they have embedded."""

from faceaudit.systems.catalogue import load_system
from faceaudit.systems.embed import Embedded, embed_photos
from faceaudit.systems.protocol import ListSystem, System, is_list_system
from faceaudit.systems.store import Photo, Store, open_store
from faceaudit.systems.store_files import is_store

__all__ = [
    "Embedded",
    "ListSystem",
    "Photo",
    "Store",
    "System",
    "embed_photos",
    "is_list_system",
    "is_store",
    "load_system",
    "open_store",
]
