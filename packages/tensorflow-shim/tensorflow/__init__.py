"""Another name for everflow."""

from typing import TYPE_CHECKING

from everflow._src.core.exports import become_top_level

if TYPE_CHECKING:
    from everflow import *  # noqa: F403

become_top_level(__name__)
