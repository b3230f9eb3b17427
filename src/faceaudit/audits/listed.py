"""Telling a system that gives candidate lists from one that embeds, loading it only once."""

from typing import TypeVar

from faceaudit.audits.options import SystemOptions
from faceaudit.systems.catalogue import is_pipeline, load_any

Given = TypeVar("Given", bound=SystemOptions)


def with_plugin_loaded(options: Given) -> Given:
    """``options`` with the system itself in place of its name, unless that name says it embeds."""
    name = options.system
    if not isinstance(name, str) or is_pipeline(name):
        return options
    system = load_any(name, options.models, options.detector, options.device)
    return options.model_copy(update={"system": system})
