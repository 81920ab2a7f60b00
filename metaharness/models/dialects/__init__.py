"""The providers' HTTP formats, which we call dialects. Each has one module, and `base.Dialect` says what they do.

Bodies are read as plain JSON, so that a field we do not know is no obstacle.
"""

from metaharness.core.config.model import DialectName
from metaharness.models.dialects.base import Dialect
from metaharness.models.dialects.chat import ChatDialect
from metaharness.models.dialects.messages import MessagesDialect
from metaharness.models.dialects.responses import ResponsesDialect

MESSAGES = MessagesDialect()
CHAT = ChatDialect()
RESPONSES = ResponsesDialect()
DIALECTS: dict[DialectName, Dialect] = {dialect.name: dialect for dialect in (MESSAGES, CHAT, RESPONSES)}
